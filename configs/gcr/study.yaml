# A quick study of GCR: few images and many epochs, so that the network fits them.
base: gcr/cifar10_small
data: {limit: 1000, augmentation: pad_crop}
train: {batch_size: 64, epochs: 70, eval_every: 1000, checkpoint_every: 1000, report: false}
optimizer: {warmup_epochs: 2}
