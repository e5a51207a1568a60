base: simgcd/cifar100
data: {source: cub}
simgcd: {entropy_weight: 2}
