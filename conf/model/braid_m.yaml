_target_: braidseg.models.TwoStrands
backbone: ${either:${backbone},mobilenetv4_conv_small.e2400_r224_in1k}
pretrained: ${pretrained}
slow: vit_small_patch14_dinov2.lvd142m
slow_zoom: 0.75
tokens: 1024
