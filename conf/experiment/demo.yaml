# @package _global_
# The ablation on toy data, in minutes on two cores, with nothing to download.
defaults:
  - ablation
  - _self_

backbone: resnet18
pretrained: false
recipe:
  steps: 80
  batch_size: 6
  crop: [64, 64]
  scales: [1]
  colour: 0
  val_every: 20
