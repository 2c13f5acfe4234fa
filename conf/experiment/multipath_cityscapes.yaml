# @package _global_
# The multipath paper's ablation, as published. Give data.root.
defaults:
  - override /data: cityscapes
  - override /recipe: multipath

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: baseline,plus_aux,plus_aafm,plus_cgm,full
