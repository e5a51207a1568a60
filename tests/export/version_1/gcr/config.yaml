method: gcr
seed: 0
data:
  source: digits
  path: null
  limit: null
  test_limit: 8
  image_size: null
  augmentation: null
  sampler: shuffle
  samples_per_class: 4
  validation_fraction: 0.0
  threads: 2
split:
  protocol: transductive
  setting: null
  known_fraction: null
  labelled_fraction: null
model:
  name: small_cnn
  options:
    width: 2
  remat: false
  init_from: null
train:
  batch_size: 64
  epochs: 8
  precision: float32
  label_smoothing: 0.0
  mixup: 0.0
  cutmix: 0.0
  eval_every: 10
  log_every: 20
  checkpoint_every: 10
  checkpoint_minutes: 10.0
  report: false
optimizer:
  name: sgd
  learning_rate: 0.05
  prompt_learning_rate: null
  schedule: cosine
  final_learning_rate: 0.0
  warmup_epochs: 1.0
  milestones:
  - 0.3
  - 0.6
  - 0.8
  step_factor: 0.2
  momentum: 0.9
  beta2: 0.999
  weight_decay: 0.0005
  clip_norm: null
gcr:
  weight: 0.0
  placement: late
  weighting: adaptive
  reduction: mean
  similarity: cosine
  stop_target_gradient: true
  stop_weight_gradient: true
promptcal:
  stage1_epochs: 10
  stage2_epochs: 5
  stage1_from: null
  num_classes: given
  prompts: 5
  supervised_prompts: 2
  trainable_blocks: 1
  head_hidden: 2048
  head_bottleneck: 256
  head_outputs: 65536
  supervised_weight: 0.35
  prompt_weight: 0.35
  affinity_weight: 0.6
  affinity_ramp_epochs: 2.0
  self_temperature: 1.0
  supervised_temperature: 0.07
  affinity_temperature: 0.07
  affinity: semiag
  memory_size: null
  neighbours: null
  negatives: null
  teacher_momentum: null
  quantile: 0.5
  diffusion_steps: 1
  ranking_top: 5
  distill_source: null
  distill_path: null
  distill_epochs: 5
  kmeans_restarts: 10
mae:
  mask_ratio: 0.75
