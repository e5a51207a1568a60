title: PromptCAL with few labels on CIFAR-100, on DINO ViT-B/16
source: Zhang, Khan, Shen, Naseer, Chen and Khan, PromptCAL, CVPR 2023, arXiv 2212.05590
notes:
  - The authors select checkpoints with test labels, which flatters their figures against ours.
  - Their scripts distil on ImageNet (INKD). Ours do so only with promptcal.distill_source.
figures: [all]
arms:
  stage1: [promptcal.stage2_epochs=0]
  stage2: [promptcal.stage1_from=stage1]
rows:
  cifar100_c50_l10:
    config: promptcal/cifar100_c50_l10
    published:
      stage1: [62.7]
      stage2: [68.9]
  cifar100_c25_l50:
    config: promptcal/cifar100_c25_l50
    published:
      stage1: [60.2]
      stage2: [65.7]
  cifar100_c10_l50:
    config: promptcal/cifar100_c10_l50
    published:
      stage1: [48.7]
      stage2: [53.2]
