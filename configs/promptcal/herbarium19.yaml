base: promptcal/cub
data: {source: herbarium19}
promptcal: {stage1_epochs: 100, memory_size: 20000, negatives: 5000, neighbours: 7}
