# The multipath paper, on CamVid at 960x720.
defaults:
  - bisenetv2
  - _self_

name: multipath_camvid
steps: 800000
batch_size: 2
optimiser: adam
weight_decay: 5e-6
crop: [1024, 1024]
hard_threshold: null
