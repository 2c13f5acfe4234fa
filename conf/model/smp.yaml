# Any network of segmentation_models.pytorch. Other keys under model are passed to it.
_target_: braidseg.models.Smp
arch: unet
backbone: ${either:${backbone},resnet18.a1_in1k}
pretrained: ${pretrained}
