# The paper's recipe for CNNs.
base: gcr/cifar10
data: {source: tiny_imagenet}
gcr: {placement: full}
