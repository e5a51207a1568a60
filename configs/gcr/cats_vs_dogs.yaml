# The paper gives no recipe for this data set, so this is its CNN recipe, shortened, at 64 px.
base: gcr/cifar10
data: {source: cats_vs_dogs, image_size: 64}
model: {name: resnet18}
train: {epochs: 60}
