base: selex/cifar100
data: {source: cub}
train: {epochs: 50}
selex: {smoothing: 0.75, self_temperature: 0.25}
