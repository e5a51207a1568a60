# Trains a tiny ViT from scratch on scikit-learn's digits, offline and in about a minute.
# The classes 0 to 4 are known.
method: selex
data: {source: digits}
model: {name: tiny_vit}
train: {batch_size: 64, epochs: 40, eval_every: 50, checkpoint_every: 50}
optimizer: {name: adamw, learning_rate: 2e-3, weight_decay: 1e-4, warmup_epochs: 1}
selex:
  trainable_blocks: all
  head_hidden: 128
  head_bottleneck: 32
  head_outputs: 128
  smoothing: 0.5
  self_temperature: 0.15
