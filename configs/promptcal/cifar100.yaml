# The published recipe. It suits DINO, but ruins DINOv2, for which promptcal/dinov2 is meant.
method: promptcal
data: {source: cifar100, threads: 16}
model: {name: facebook/dino-vitb16}
train: {batch_size: 128, eval_every: 10}
optimizer:
  name: sgd
  learning_rate: 0.1
  schedule: cosine
  final_learning_rate: 1e-4
  momentum: 0.9
  weight_decay: 5e-5
promptcal:
  stage1_epochs: 200
  stage2_epochs: 70
  memory_size: 4096
  negatives: 1024
  teacher_momentum: 0.999
  quantile: 0.5
  kmeans_restarts: 100
