_target_: braidseg.models.Braid
backbone: ${either:${backbone},mobilenetv3_large_100.ra_in1k}
pretrained: ${pretrained}
detail: true
