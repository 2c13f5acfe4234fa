_target_: braidseg.models.BiSeNetV2
aafm: true
