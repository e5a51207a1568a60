base: simgcd/imagenet100
split: {protocol: inductive}
train: {eval_every: 2} # the best checkpoint is chosen among the evaluated epochs
