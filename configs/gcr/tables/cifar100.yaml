title: GCR on CIFAR-100
source: Ding, Wang, Koniusz and Gao, "Graph Your Own Prompt", NeurIPS 2025, arXiv 2509.23373
notes:
  - The authors' code reports the best test epoch, which flatters. Our gains are at the last.
  - The arm `authors` has the settings of their README's command, which trains MobileNet.
  - MAE is left out, since the authors give neither its code nor its size.
config: gcr/cifar100
best_epoch: true
arms:
  baseline: [gcr.weight=0]
  late: []
  authors: [gcr.weighting=equal, gcr.stop_target_gradient=false, gcr.stop_weight_gradient=false]
rows:
  mobilenet:
    set: [model.name=mobilenet]
    published: {baseline: [65.95], late: [68.32], authors: [68.32]}
  shufflenet:
    set: [model.name=shufflenet]
    published: {baseline: [70.11], late: [71.42]}
  squeezenet:
    set: [model.name=squeezenet]
    published: {baseline: [69.43], late: [70.55]}
  resnext50:
    set: [model.name=resnext50]
    published: {baseline: [77.75], late: [79.54]}
  resnext101:
    set: [model.name=resnext101]
    published: {baseline: [77.83], late: [79.83]}
  resnet34:
    set: [model.name=resnet34]
    published: {baseline: [76.82], late: [78.31]}
  resnet50:
    set: [model.name=resnet50]
    published: {baseline: [77.31], late: [79.42]}
  densenet121:
    set: [model.name=densenet121]
    published: {baseline: [77.09], late: [79.69]}
