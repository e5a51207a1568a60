base: simgcd/cifar100
data: {source: cifar10}
simgcd: {entropy_weight: 1}
