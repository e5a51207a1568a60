base: simgcd/cifar100
data: {source: herbarium19}
simgcd: {entropy_weight: 1}
