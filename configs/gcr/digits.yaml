# Offline, in under a minute: a small CNN on scikit-learn's 8 px digits.
method: gcr
data: {source: digits}
model: {name: small_cnn}
train: {batch_size: 64, epochs: 30, eval_every: 10, checkpoint_every: 10}
optimizer: {name: sgd, learning_rate: 0.05, schedule: cosine, warmup_epochs: 1}
