base: promptcal/cifar100
data: {source: cub}
promptcal: {stage2_epochs: 100, quantile: 0.8}
