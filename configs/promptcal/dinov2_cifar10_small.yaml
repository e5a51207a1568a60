# DINOv2 in minutes on a laptop's CPU: 2,000 CIFAR-10 images at 56 px.
base: promptcal/dinov2
data: {limit: 2000, image_size: 56}
