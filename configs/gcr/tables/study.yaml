# benchmarks/README.md reports the row `finetune`. The rows read different data sets, so train each
# row separately, with --rows and its data.path.
title: Our study of GCR, at the size of one CPU core
seeds: [1, 2, 3, 4]
figures: [accuracy, cohesion, separation]
arms:
  baseline: [gcr.weight=0]
  adaptive: []
  authors: [gcr.weighting=equal, gcr.stop_target_gradient=false, gcr.stop_weight_gradient=false]
rows:
  scratch:
    config: gcr/study
    set:
      - data.source=cifar100
      - data.limit=3000
      - data.image_size=16
      - data.augmentation=none
      - train.batch_size=128
      - train.epochs=20
  finetune:
    config: gcr/finetune
    set:
      - data.source=cub
      - data.image_size=64
      - gcr.frozen_blocks=4
      - train.epochs=5
      - train.eval_every=5
      - train.checkpoint_every=5
      - train.report=false
