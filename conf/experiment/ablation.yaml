# @package _global_
# Both papers' networks.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: baseline,plus_aux,plus_aafm,plus_cgm,full,aspp_resnet
