base: promptcal/cifar100
data: {source: imagenet100}
promptcal: {stage1_epochs: 100}
