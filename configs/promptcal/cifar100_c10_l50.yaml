base: promptcal/cifar100
split: {setting: C10-L50}
