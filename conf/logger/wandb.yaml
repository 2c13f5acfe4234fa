wandb: true
project: braidseg
entity: null
offline: false
