base: simgcd/cifar100
split: {setting: C50-L10}
