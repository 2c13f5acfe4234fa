"""The LightningModule and its parts. Any Trainer can use them."""
