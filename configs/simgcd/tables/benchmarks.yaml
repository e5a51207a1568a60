title: SimGCD on DINO ViT-B/16
source: Wen, Zhao and Qi, SimGCD, ICCV 2023, arXiv 2211.11727; means of three runs
arms:
  simgcd: []
rows:
  cifar10:
    config: simgcd/cifar10
    published:
      simgcd: [97.1, 95.1, 98.1]
  cifar100:
    config: simgcd/cifar100
    published:
      simgcd: [80.1, 81.2, 77.8]
  imagenet100:
    config: simgcd/imagenet100
    published:
      simgcd: [83.0, 93.1, 77.9]
  cub:
    config: simgcd/cub
    published:
      simgcd: [60.3, 65.6, 57.7]
  stanford_cars:
    config: simgcd/stanford_cars
    published:
      simgcd: [53.8, 71.9, 45.0]
  aircraft:
    config: simgcd/aircraft
    published:
      simgcd: [54.2, 59.1, 51.8]
  herbarium19:
    config: simgcd/herbarium19
    published:
      simgcd: [44.0, 58.0, 36.4]
