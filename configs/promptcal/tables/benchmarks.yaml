title: PromptCAL and its baselines, on DINO ViT-B/16
source: Zhang, Khan, Shen, Naseer, Chen and Khan, PromptCAL, CVPR 2023, arXiv 2212.05590
notes:
  - The authors select checkpoints with test labels, which flatters their figures against ours.
  - Their scripts distil on ImageNet (INKD). Ours do so only with promptcal.distill_source.
  - The arm `kmeans` uses no labels, as published. The others use semi-supervised k-means.
arms:
  kmeans: [promptcal.stage1_epochs=0, promptcal.stage2_epochs=0, promptcal.clusterer=plain_kmeans]
  gcd: [promptcal.prompts=0, promptcal.stage2_epochs=0]
  stage1: [promptcal.stage2_epochs=0]
  stage2: [promptcal.stage1_from=stage1]
baseline: gcd
rows:
  cifar10:
    config: promptcal/cifar10
    published:
      kmeans: [83.6, 85.7, 82.5]
      gcd: [91.5, 97.9, 88.2]
      stage1: [97.1, 97.7, 96.7]
      stage2: [97.9, 96.6, 98.5]
  cifar100:
    config: promptcal/cifar100
    published:
      kmeans: [52.0, 52.2, 50.8]
      gcd: [73.0, 76.2, 66.5]
      stage1: [76.0, 80.8, 66.6]
      stage2: [81.2, 84.2, 75.3]
  imagenet100:
    config: promptcal/imagenet100
    published:
      kmeans: [72.7, 75.5, 71.3]
      gcd: [74.1, 89.8, 66.3]
      stage1: [75.4, 94.2, 66.0]
      stage2: [83.1, 92.7, 78.3]
  cub:
    config: promptcal/cub
    published:
      kmeans: [34.3, 38.9, 32.1]
      gcd: [51.3, 56.6, 48.7]
      stage1: [51.1, 55.4, 48.9]
      stage2: [62.9, 64.4, 62.1]
  stanford_cars:
    config: promptcal/stanford_cars
    published:
      kmeans: [12.8, 10.6, 13.8]
      gcd: [39.0, 57.6, 29.9]
      stage1: [42.6, 62.8, 32.9]
      stage2: [50.2, 70.1, 40.6]
  aircraft:
    config: promptcal/aircraft
    published:
      kmeans: [12.9, 12.9, 12.8]
      gcd: [45.0, 41.1, 46.9]
      stage1: [44.5, 44.6, 44.5]
      stage2: [52.2, 52.2, 52.3]
