defaults:
  - _self_
  - model: full
  - data: toy
  - recipe: fast
  - logger: none
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
out: runs
backbone: null # a timm name, for every network that has one; null is each network's own
pretrained: true # the backbone's weights: true for the hub's, false for random ones, or a file
init: null # an earlier run, or its weights, to fine-tune
teacher: null # a run or an export, whose class probabilities are learnt beside the labels
compile: false # train through torch.compile, which takes minutes to start
cuda_graphs: false # replay each step's kernels as one graph; the network must do the same at each step
checkpoint_minutes: 5 # between checkpoints, besides the one at each validation
sweep: null # the W&B group; by default, a hash of the command

data:
  root: null
  size: null # [height, width]: images are scaled to this area; null follows from the data
  workers: null # loader processes; null is none on a CPU and up to 16 for a GPU
  images: null # the photos' folder, if several could be
  masks: null # the masks' folder, a pattern, a COCO file, or a list with a folder for each class
  classes: null # [name, ...] in id order, or {name: value or [value, ...]}
  ignore: [] # mask values or class names that are neither trained on nor scored
  val_fraction: 0.2 # held out if the folder has no val split
  split_seed: 0
  groups: null # a regular expression; paths in which it captures the same stay on one side
  photo_range: null # [black, white] for photos of over 8 bits; null follows from the data
  unlabelled: null # a folder of photos and videos, or one video, for the teacher to label

trainer: # passed to Lightning's Trainer, as is any other trainer.KEY
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: auto

callbacks: {} # callbacks.NAME._target_ adds any Lightning callback

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${out}/.sweeps/${now:%Y%m%d-%H%M%S}
    subdir: .
  job:
    chdir: false
