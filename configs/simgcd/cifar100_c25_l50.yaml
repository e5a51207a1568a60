base: simgcd/cifar100
split: {setting: C25-L50}
