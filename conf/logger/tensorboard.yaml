# Event files go to tensorboard/ in the run folder.
tensorboard: true
