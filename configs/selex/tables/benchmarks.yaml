title: SelEx, corrected, on DINO ViT-B/16
source: >-
  Rastegar, Salehi, Asano, Doughty and Snoek, the README of SarahRastegar/SelEx at d8107b5;
  means of three seeds at the last epoch
notes:
  - The paper (ECCV 2024, arXiv 2408.14371) has other figures, from code that leaked hidden labels.
  - Oxford Pets is left out, since there is no preset for it.
arms:
  selex: []
rows:
  cifar10:
    config: selex/cifar10
    published:
      selex: [96.5, 96.6, 96.5]
  cifar100:
    config: selex/cifar100
    published:
      selex: [81.9, 82.9, 79.9]
  imagenet100:
    config: selex/imagenet100
    published:
      selex: [82.1, 92.2, 77.0]
  cub:
    config: selex/cub
    published:
      selex: [71.7, 75.0, 70.0]
  stanford_cars:
    config: selex/stanford_cars
    published:
      selex: [58.9, 77.9, 49.7]
  aircraft:
    config: selex/aircraft
    published:
      selex: [58.6, 67.0, 54.4]
  herbarium19:
    config: selex/herbarium19
    published:
      selex: [40.6, 54.8, 32.9]
