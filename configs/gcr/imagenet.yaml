# The paper gives no recipe for ImageNet-1K. This is DeiT's, without repeated augmentation.
method: gcr
data: {source: imagenet, augmentation: deit, threads: 32}
model: {name: vit_b16}
train: {batch_size: 1024, epochs: 300, label_smoothing: 0.1, mixup: 0.8, cutmix: 1.0}
optimizer:
  name: adamw
  learning_rate: 1e-3
  schedule: cosine
  final_learning_rate: 1e-5
  warmup_epochs: 5
  weight_decay: 0.05
  clip_norm: 5
