# The ASPP-ResNet paper names no optimiser, so this has DeepLabV3's.
defaults:
  - bisenetv2
  - _self_

name: aspp
steps: 30000
lr: 0.007
weight_decay: 1e-4
warmup: 0
stretch: [513, 513]
crop: [513, 513]
scales: [1]
hard_threshold: null
keep: loss
