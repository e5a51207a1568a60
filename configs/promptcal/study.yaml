# The setting of the study in docs/results.md: minutes a run on one core.
base: promptcal/dinov2_cifar10_small
data: {limit: 1000}
train: {batch_size: 32, report: false}
