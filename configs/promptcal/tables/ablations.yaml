title: PromptCAL's ablations, on DINO ViT-B/16
source: Zhang, Khan, Shen, Naseer, Chen and Khan, PromptCAL, CVPR 2023, arXiv 2212.05590
notes:
  - The authors select checkpoints with test labels, which flatters their figures against ours.
  - Their scripts distil on ImageNet (INKD). Ours do so only with promptcal.distill_source.
figures: [all]
arms:
  stage1: [promptcal.stage2_epochs=0]
  stage2: [promptcal.stage1_from=stage1]
  no_prompts: [promptcal.prompts=0]
  no_dpr: [promptcal.prompt_weight=0]
  neighbours: [promptcal.stage1_from=stage1, promptcal.affinity=neighbours]
  ranking: [promptcal.stage1_from=stage1, promptcal.affinity=ranking]
baseline: stage2
rows:
  cub:
    config: promptcal/cub
    published:
      stage1: [51.1]
      stage2: [62.9]
      no_prompts: [60.3]
      no_dpr: [59.3]
      neighbours: [60.1]
      ranking: [55.6]
  cifar100:
    config: promptcal/cifar100
    published:
      stage1: [76.0]
      stage2: [81.2]
      no_prompts: [78.1]
      no_dpr: [79.0]
      neighbours: [78.7]
      ranking: [75.9]
  imagenet100:
    config: promptcal/imagenet100
    published:
      stage1: [75.4]
      stage2: [83.1]
      no_prompts: [81.8]
      no_dpr: [80.7]
      neighbours: [81.9]
      ranking: [78.1]
