_target_: braidseg.models.BiSeNetV2
