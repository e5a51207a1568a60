# The paper's masked pre-training. The learning rate is its base rate of 1.5e-4 times batch / 256.
method: mae
data: {source: cifar10}
model: {name: mae_tiny}
train: {batch_size: 4096, epochs: 2200, eval_every: 50, checkpoint_every: 50}
optimizer:
  name: adamw
  learning_rate: 2.4e-3
  beta2: 0.95
  schedule: cosine
  warmup_epochs: 200
  weight_decay: 0.05
mae: {mask_ratio: 0.75}
