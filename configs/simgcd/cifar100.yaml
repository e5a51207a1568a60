# The published recipe, on DINO.
method: simgcd
data: {source: cifar100, threads: 16}
model: {name: facebook/dino-vitb16}
train: {batch_size: 128, epochs: 200, eval_every: 10}
optimizer:
  name: sgd
  learning_rate: 0.1
  schedule: cosine
  final_learning_rate: 1e-4
  momentum: 0.9
  weight_decay: 5e-5
simgcd: {entropy_weight: 4}
