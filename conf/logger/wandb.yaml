name: wandb
project: braidseg
entity: null
offline: false
