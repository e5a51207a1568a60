base: promptcal/cifar100
split: {protocol: inductive}
train: {eval_every: 1} # the best checkpoint is chosen among the evaluated epochs
