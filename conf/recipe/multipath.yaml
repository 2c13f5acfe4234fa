# The multipath paper, on Cityscapes.
defaults:
  - bisenetv2
  - _self_

name: multipath
batch_size: 2
optimiser: adam
hard_threshold: null
