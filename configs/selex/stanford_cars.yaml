base: selex/cub
data: {source: stanford_cars}
selex: {self_temperature: 0.5, trainable_blocks: 3}
