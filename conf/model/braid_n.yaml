_target_: braidseg.models.Braid
backbone: ${either:${backbone},mobilenetv4_conv_small.e2400_r224_in1k}
pretrained: ${pretrained}
