base: simgcd/cifar100
data: {source: imagenet100}
simgcd: {entropy_weight: 1}
