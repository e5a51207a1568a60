base: gcr/cifar10
data: {source: cifar100}
