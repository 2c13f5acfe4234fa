name: braid_s
seed: 0
model:
  _target_: braidseg.models.Braid
  backbone: test_efficientnet
  pretrained: false
  detail: true
  width: 8
init: null
teacher: null
data:
  images: null
  masks: null
  classes: null
  ignore: []
  val_fraction: 0.2
  split_seed: 0
  name: toy
  root: null
  size:
  - 96
  - 128
  workers: null
  unlabelled: null
recipe:
  name: fast
  steps: 400
  batch_size: 8
  optimiser: muon
  lr: 0.006
  backbone_lr: 0.25
  frozen_levels: 2
  weight_decay: 0.05
  warmup: 50
  stretch: null
  crop:
  - 64
  - 64
  scales:
  - 0.75
  - 1.0
  - 1.25
  - 1.5
  flip: true
  colour: 0.2
  class_weights: 0.0
  dice: 1.0
  hard_threshold: null
  booster_weight: 1.0
  loss_stride: 2
  val_every: null
  keep: miou
  target_miou: null
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32-true
logger:
  name: none
  project: braidseg
  entity: null
  offline: false
checkpoint_minutes: 5.0
sweep: sweep-e0c747ad
