_target_: braidseg.models.TwoStrands
backbone: ${either:${backbone},mobilenetv4_conv_small.e2400_r224_in1k}
pretrained: ${pretrained}
slow: vit_base_patch14_dinov2.lvd142m
slow_zoom: 1.4
tokens: 2500
zoom: 2
