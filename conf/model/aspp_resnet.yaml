_target_: braidseg.models.AsppResNet
backbone: ${either:${backbone},resnet101.a1h_in1k}
pretrained: ${pretrained}
