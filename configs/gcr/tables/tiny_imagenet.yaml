title: GCR on Tiny ImageNet
source: Ding, Wang, Koniusz and Gao, "Graph Your Own Prompt", NeurIPS 2025, arXiv 2509.23373
notes:
  - The authors' code reports the best test epoch, which flatters. Our gains are at the last.
  - The arm `authors` has the settings of their README's command for this data set.
  - They do not say which size of Swin they trained. Ours is the smallest.
config: gcr/tiny_imagenet
best_epoch: true
arms:
  baseline: [gcr.weight=0]
  full: []
  authors: [gcr.placement=mid+late, gcr.stop_target_gradient=false]
rows:
  vit_b32:
    config: gcr/tiny_imagenet_transformer
    set: [model.name=vit_b32]
    published: {baseline: [37.79], full: [38.38]}
  vit_b16:
    config: gcr/tiny_imagenet_transformer
    set: [model.name=vit_b16]
    published: {baseline: [40.05], full: [40.80]}
  ceit:
    config: gcr/tiny_imagenet_transformer
    set: [model.name=ceit]
    published: {baseline: [49.95], full: [49.92]}
  mobilevit_xxs:
    config: gcr/tiny_imagenet_transformer
    set: [model.name=mobilevit_xxs]
    published: {baseline: [49.28], full: [50.16]}
  mobilevit_xs:
    config: gcr/tiny_imagenet_transformer
    set: [model.name=mobilevit_xs]
    published: {baseline: [51.58], full: [51.87]}
  mobilevit_s:
    config: gcr/tiny_imagenet_transformer
    set: [model.name=mobilevit_s]
    published: {baseline: [52.68], full: [54.01]}
  swin_t:
    config: gcr/tiny_imagenet_transformer
    set: [model.name=swin_t]
    published: {baseline: [54.27], full: [54.87]}
  mobilenet:
    set: [model.name=mobilenet]
    published: {baseline: [57.81], full: [57.64]}
  stochastic_resnet18:
    set: [model.name=stochastic_resnet18]
    published: {baseline: [63.49], full: [64.10]}
  se_resnet18:
    set: [model.name=se_resnet18]
    published: {baseline: [65.65], full: [66.01]}
  resnet34:
    set: [model.name=resnet34]
    published: {baseline: [67.51], full: [67.66]}
