# @package _global_
# The ASPP paper on PASCAL VOC 2012.
defaults:
  - override /model: aspp_resnet
  - override /data: voc
  - override /recipe: aspp
