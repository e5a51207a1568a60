# Fine-tunes a pretrained encoder under a new head. The recipe is ours. Set data.path.
method: gcr
data: {source: folder}
model: {name: timm/resnet18.a1_in1k}
train: {batch_size: 32, epochs: 10}
optimizer:
  name: adamw
  learning_rate: 3e-3
  backbone_learning_rate: 3e-5
  warmup_epochs: 0.25
  weight_decay: 0.01
  clip_norm: 1
gcr: {weight: 1, placement: late, weighting: adaptive}
