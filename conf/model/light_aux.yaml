# The lighter reading of the auxiliary branch: one pair of convolutions in each block.
_target_: braidseg.models.BiSeNetV2
auxiliary: true
auxiliary_pairs: 1
