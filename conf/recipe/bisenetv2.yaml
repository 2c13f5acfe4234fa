# Yu et al., 2021, on Cityscapes.
name: bisenetv2
steps: 150000
batch_size: 16
optimiser: sgd
schedule: poly
lr: 0.05
backbone_lr: 1
frozen_levels: 0
weight_decay: 5e-4
warmup: 1000

stretch: null
crop: [512, 1024]
scales: [0.75, 1, 1.25, 1.5, 1.75, 2]
windows: 1
flip: true
colour: 0
augment: []

loss: cross_entropy
class_weights: 0
dice: 0
hard_threshold: 0.7
booster_weight: 1
loss_stride: 1

settle_batches: 0
val_every: null
keep: miou
target_miou: null
