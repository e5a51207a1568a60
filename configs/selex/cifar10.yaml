base: selex/cifar100
data: {source: cifar10}
