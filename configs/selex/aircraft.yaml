base: selex/cub
data: {source: aircraft}
selex: {self_temperature: 0.5, trainable_blocks: 3}
