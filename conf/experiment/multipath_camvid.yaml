# @package _global_
# The multipath paper on CamVid at 960x720, as published.
defaults:
  - override /data: camvid
  - override /recipe: multipath_camvid

data:
  root: ??? # a full-size copy: the one that braidseg downloads is 480x360

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: baseline,full
