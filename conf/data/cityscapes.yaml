# The folder that holds leftImg8bit and gtFine.
name: cityscapes
