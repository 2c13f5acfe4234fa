# @package _global_
# Your own labelled folder.
defaults:
  - override /model: braid_n

data:
  name: custom
