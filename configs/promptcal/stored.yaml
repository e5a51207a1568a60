# Trains from stored tokens, in minutes on a CPU. Set data.source and data.path.
method: promptcal
data: {source: cifar10, limit: 4000}
model: {name: facebook/dinov2-small}
store: {views: 2}
train: {batch_size: 64, eval_every: 1000, checkpoint_every: 1000}
optimizer: {name: adamw, learning_rate: 2e-4, weight_decay: 5e-5, clip_norm: 1}
promptcal:
  stage1_epochs: 0
  stage2_epochs: 16
  prompts: 0
  rewind: 0.5
  head_hidden: 512
  head_bottleneck: 128
  head_outputs: 128
  memory_size: 1024
  teacher_momentum: 0.98
  clusterer: graph
