# A recipe for DINOv2, on which the published SGD recipe fails. Set data.source and data.path.
method: promptcal
data: {source: cifar10}
model: {name: facebook/dinov2-small}
train: {batch_size: 64, eval_every: 10}
optimizer:
  name: adamw
  learning_rate: 2e-4
  prompt_learning_rate: 2e-3
  weight_decay: 5e-5
  clip_norm: 1
promptcal:
  stage1_epochs: 4
  stage2_epochs: 2
  head_hidden: 512
  head_bottleneck: 128
  head_outputs: 1024
