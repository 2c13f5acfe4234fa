# @package _global_
# The ASPP paper on Cityscapes. Give data.root.
defaults:
  - override /model: aspp_resnet
  - override /data: cityscapes
  - override /recipe: aspp
