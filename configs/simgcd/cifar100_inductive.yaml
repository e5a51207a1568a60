base: simgcd/cifar100
split: {protocol: inductive}
train: {eval_every: 1} # each evaluation is a candidate for selection
