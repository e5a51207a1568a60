# The paper's fine-tuning. Add model.init_from=RUN, where RUN is a run of gcr/mae_pretrain.
# The learning rate is the paper's base rate of 1e-3 times batch / 256.
method: gcr
data: {source: cifar10}
model: {name: mae_tiny}
train: {batch_size: 128, epochs: 200}
optimizer:
  name: adamw
  learning_rate: 5e-4
  schedule: cosine
  warmup_epochs: 10
  weight_decay: 0.05
