title: GCR on CIFAR-10
source: Ding, Wang, Koniusz and Gao, "Graph Your Own Prompt", NeurIPS 2025, arXiv 2509.23373
notes:
  - The authors' code reports the best test epoch, which flatters. Our gains are at the last.
  - The arm `authors` has the settings of their README's command for this data set.
  - MAE is left out, since the authors give neither its code nor its size.
config: gcr/cifar10
best_epoch: true
arms:
  baseline: [gcr.weight=0]
  late: []
  authors: [gcr.placement=early, gcr.weighting=linear]
rows:
  mobilenet:
    set: [model.name=mobilenet]
    published: {baseline: [90.23], late: [91.40]}
  shufflenet:
    set: [model.name=shufflenet]
    published: {baseline: [91.21], late: [92.36]}
  squeezenet:
    set: [model.name=squeezenet]
    published: {baseline: [92.30], late: [92.80]}
  googlenet:
    set: [model.name=googlenet]
    published: {baseline: [94.10], late: [94.88]}
  resnext50:
    set: [model.name=resnext50]
    published: {baseline: [94.57], late: [95.35]}
  resnext101:
    set: [model.name=resnext101]
    published: {baseline: [95.12], late: [95.71]}
  resnet34:
    set: [model.name=resnet34]
    published: {baseline: [94.83], late: [95.69]}
  resnet50:
    set: [model.name=resnet50]
    published: {baseline: [95.03], late: [95.66]}
  resnet101:
    set: [model.name=resnet101]
    published: {baseline: [95.22], late: [95.51]}
  densenet121:
    set: [model.name=densenet121]
    published: {baseline: [95.01], late: [95.72]}
