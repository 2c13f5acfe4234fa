"""Networks of a user's own, small enough to train in a moment."""

import os
from pathlib import Path

from PIL import Image
from torch import nn


class Tiny(nn.Sequential):
    def __init__(self, num_classes, width=16):
        super().__init__(
            nn.Conv2d(3, width, 3, 2, 1),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, 1, 1),
            nn.ReLU(),
            nn.Dropout(0.05),
            nn.Conv2d(width, num_classes, 1),
        )


class Meddler(Tiny):
    """Blanks the masks in a folder at its fourth step, as a stray script would."""

    def forward(self, images):
        if self.training and self[1].num_batches_tracked == 3 and "BLANK" in os.environ:
            for path in Path(os.environ["BLANK"]).iterdir():
                Image.new("L", (64, 48)).save(path)
        return super().forward(images)


class Faulty(Tiny):
    """Turns NaN after some steps, or sends itself the signal named in the environment."""

    def __init__(self, num_classes, nan_after=10**9):
        super().__init__(num_classes)
        self.nan_after = nan_after

    def forward(self, images):
        logits = super().forward(images)
        if not self.training:
            return logits
        step = int(self[1].num_batches_tracked)
        if os.environ.get("SIGNAL_AT_STEP") == str(step):
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))
        return logits * float("nan") if step > self.nan_after else logits


class Pretrained(Tiny):
    pretrained = True

    @property
    def encoder(self):
        return self[0]
