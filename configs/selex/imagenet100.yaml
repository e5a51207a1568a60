base: selex/cifar100
data: {source: imagenet100}
