base: simgcd/cifar100
data: {source: aircraft}
simgcd: {entropy_weight: 1}
