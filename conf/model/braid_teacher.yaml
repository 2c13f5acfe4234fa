_target_: braidseg.models.Braid
backbone: ${either:${backbone},vit_small_patch14_dinov2.lvd142m}
pretrained: ${pretrained}
width: 96
detail: true # a ViT has it anyway; this keeps it under another backbone
