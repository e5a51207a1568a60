# The paper's recipe for transformers.
method: gcr
data: {source: tiny_imagenet, image_size: 224}
model: {name: vit_b16}
train: {batch_size: 256, epochs: 250}
optimizer:
  name: adamw
  learning_rate: 1e-4
  schedule: cosine
  final_learning_rate: 1e-6
  warmup_epochs: 10
  weight_decay: 0.05
  clip_norm: 1
gcr: {placement: full}
