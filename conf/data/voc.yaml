# Downloaded if there is no root. SBD's masks are used if they are in SegmentationClassAug.
name: voc
