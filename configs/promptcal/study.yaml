# The PromptCAL study in benchmarks/README.md. A run takes minutes on one core.
base: promptcal/dinov2_cifar10_small
data: {limit: 1000}
train: {batch_size: 32, report: false}
