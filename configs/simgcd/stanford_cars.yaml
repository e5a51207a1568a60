base: simgcd/cifar100
data: {source: stanford_cars}
simgcd: {entropy_weight: 1}
