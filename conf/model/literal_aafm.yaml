# AAFM as its equations have it: detail reaches the output only as offsets.
_target_: braidseg.models.BiSeNetV2
aafm: true
literal_aafm: true
