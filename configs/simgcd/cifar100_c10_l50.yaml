base: simgcd/cifar100
split: {setting: C10-L50}
