# Trains from stored tokens, with the same model, optimiser and length as promptcal/stored.
method: simgcd
data: {source: cifar10, limit: 4000}
model: {name: facebook/dinov2-small}
store: {views: 2}
train: {batch_size: 64, epochs: 16, eval_every: 1000, checkpoint_every: 1000}
optimizer: {name: adamw, learning_rate: 2e-4, weight_decay: 5e-5, clip_norm: 1}
simgcd: {head_hidden: 512, head_bottleneck: 128, teacher_ramp_epochs: 3}
