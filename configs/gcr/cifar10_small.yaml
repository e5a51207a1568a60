# CIFAR-10 in minutes on a laptop's CPU. Not a recipe of the paper.
method: gcr
data: {source: cifar10}
model: {name: small_cnn}
train: {batch_size: 128, epochs: 5}
optimizer: {name: sgd, learning_rate: 0.1, schedule: cosine, warmup_epochs: 0.5}
