# @package _global_
# The ablation on toy data, in minutes on two cores, with nothing to download.
defaults:
  - ablation
  - _self_

backbone: resnet18
pretrained: false
recipe:
  steps: 80
  batch_size: 5
  crop: [72, 72] # above 64: on a 2x2 grid, AAFM's coarse offsets get no gradient
  scales: [1]
  colour: 0
  val_every: 20
