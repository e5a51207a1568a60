base: simgcd/imagenet100
split: {protocol: inductive}
train: {eval_every: 2} # each evaluation is a candidate for selection
