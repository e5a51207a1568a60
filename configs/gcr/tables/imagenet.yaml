title: GCR on ImageNet-1K
source: Ding, Wang, Koniusz and Gao, "Graph Your Own Prompt", NeurIPS 2025, arXiv 2509.23373
notes:
  - The authors give no recipe for ImageNet-1K. Ours is DeiT's, without repeated augmentation.
config: gcr/imagenet
arms:
  baseline: [gcr.weight=0]
  late: []
rows:
  iformer_s:
    set: [model.name=iformer_s]
    published: {baseline: [83.4], late: [84.5]}
  iformer_b:
    set: [model.name=iformer_b]
    published: {baseline: [84.6], late: [86.1]}
  vit_b16:
    set: [model.name=vit_b16]
    published: {baseline: [74.3], late: [75.8]}
  vig_b:
    set: [model.name=vig_b]
    published: {baseline: [82.3], late: [84.0]}
