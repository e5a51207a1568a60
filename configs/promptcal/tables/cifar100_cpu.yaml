# benchmarks/README.md gives the reason for each departure from the published recipe.
title: PromptCAL on all of CIFAR-100 with DINO ViT-B/16, on a schedule for a CPU
source: Zhang, Khan, Shen, Naseer, Chen and Khan, PromptCAL, CVPR 2023, arXiv 2212.05590
notes:
  - The authors select checkpoints with test labels, which flatters their figures against ours.
  - They train for 200 and 70 epochs on fresh views. We train for 10 and 8 on one stored view.
  - The arms `graph` and `best` use our graph clusterer, which is not in the paper.
  - Beside `best` stands the published figure of the whole of PromptCAL, with its prompts.
seeds: [0]
arms:
  kmeans: [promptcal.stage1_epochs=0, promptcal.stage2_epochs=0, promptcal.clusterer=plain_kmeans]
  graph: [promptcal.stage1_epochs=0, promptcal.stage2_epochs=0, promptcal.clusterer=graph]
  gcd: [promptcal.stage1_epochs=10, promptcal.stage2_epochs=0, optimizer.learning_rate=0.03]
  no_prompts: [promptcal.stage1_from=gcd, promptcal.stage2_epochs=8]
  best:
    - promptcal.stage1_epochs=10
    - promptcal.stage2_epochs=0
    - optimizer.learning_rate=0.03
    - promptcal.rewind=0.35
    - promptcal.clusterer=graph
baseline: gcd
rows:
  cifar100:
    config: promptcal/cifar100
    set:
      - model.name=timm/vit_base_patch16_224.dino
      - store.views=1
      - store.gigabytes=16
      - promptcal.prompts=0
      - promptcal.head_outputs=1024
      - promptcal.kmeans_restarts=10
    published:
      kmeans: [52.0, 52.2, 50.8]
      gcd: [73.0, 76.2, 66.5]
      no_prompts: [78.1]
      best: [81.2, 84.2, 75.3]
