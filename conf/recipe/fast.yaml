name: fast
steps: null # null: enough to see each training pixel about 20 times, or 4 to 12 with a slow strand
batch_size: 8 # over all devices
optimiser: muon # muon, adamw, adam, sgd, or a _target_
schedule: poly # poly or cosine, after the warm-up, or a _target_
lr: 0.006
backbone_lr: 0.25 # a pretrained backbone's share of lr
frozen_levels: null # of a pretrained encoder, from 1/4 on; null is 2, or 3 beside a slow strand
weight_decay: 0.05 # never on BatchNorm or biases
warmup: 50 # steps, but at most a tenth of the run

stretch: null # [height, width] to resize whole images to, whatever their shape
crop: null # [height, width]; null follows from the image size
scales: [0.75, 1, 1.25, 1.5]
windows: 3 # a crop is the one of so many with most of rare classes
flip: null # null: yes, unless a class name says left or right
colour: 0.2 # strength of brightness, contrast, saturation and hue jitter
augment: [] # albumentations _target_s, applied to each crop

loss: cross_entropy # cross_entropy or focal; a _target_ also replaces the next three keys
class_weights: 0 # inverse frequency to this power; on top of Dice, they help some data and harm other
dice: 1 # weight of the Dice loss
hard_threshold: null # hard-pixel mining: pixels whose true class is less likely than this
booster_weight: 1
loss_stride: 2 # 1 scores every loss at full resolution

settle_batches: 20 # after the last step, BatchNorm's statistics are measured afresh on so many
val_every: null # steps; null is five times a run, and at least every 2,000
keep: miou # the checkpoint with the best val miou, or the least val loss
target_miou: null # stop when val mIoU, as a fraction, reaches this
