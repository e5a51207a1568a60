# The recipe of the authors' corrected version of SelEx, on DINO ViT-B/16.
method: selex
data: {source: cifar100, threads: 16}
model: {name: facebook/dino-vitb16}
train: {batch_size: 128, epochs: 20, eval_every: 10}
optimizer:
  name: sgd
  learning_rate: 0.1
  schedule: cosine
  final_learning_rate: 1e-4
  momentum: 0.9
  weight_decay: 1e-4
selex: {smoothing: 0.5, self_temperature: 0.15}
