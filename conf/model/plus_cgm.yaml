_target_: braidseg.models.BiSeNetV2
cgm: true
