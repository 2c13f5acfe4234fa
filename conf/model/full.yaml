_target_: braidseg.models.BiSeNetV2
auxiliary: true
aafm: true
cgm: true
