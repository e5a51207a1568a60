# The few-label study in benchmarks/README.md: 5,000 images, of which 500 keep their label.
base: gcr/study
data: {limit: 5000}
split: {labelled_fraction: 0.1}
train: {batch_size: 128, epochs: 14}
optimizer: {warmup_epochs: 0.5}
gcr: {unlabelled: unpaired}
