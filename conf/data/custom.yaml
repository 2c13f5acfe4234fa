# Your own labelled folder.
defaults:
  - override /model: braid_n

name: custom
