# The paper's recipe for CNNs. The learning rate is divided by 5 at epochs 60, 120 and 160.
method: gcr
data: {source: cifar10}
model: {name: resnet34}
train: {batch_size: 128, epochs: 200}
optimizer:
  name: sgd
  learning_rate: 0.1
  schedule: step
  warmup_epochs: 1
  milestones: [0.3, 0.6, 0.8]
  step_factor: 0.2
  momentum: 0.9
  weight_decay: 5e-4
gcr: {weight: 1, placement: late, weighting: adaptive}
