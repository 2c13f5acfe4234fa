"""Generated street scenes, with the thin, long and small things that the papers argue over."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

HEIGHT, WIDTH = 96, 128
COUNTS = {"train": 160, "val": 24, "test": 24}
# Each class's colour in masks, and its typical colour in images.
CLASSES = {
    "sky": ((70, 130, 180), (150, 190, 230)),
    "building": ((110, 80, 70), (160, 125, 105)),
    "road": ((128, 64, 128), (85, 85, 92)),
    "strip": ((255, 255, 255), (225, 225, 210)),
    "pole": ((0, 190, 150), (40, 55, 45)),
    "sign": ((230, 220, 0), (230, 190, 40)),
    "car": ((0, 0, 142), (170, 45, 60)),
}


class Scene:
    """Draws each shape twice: in a varying colour on the image, and as its class on the mask."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.image = Image.new("RGB", (WIDTH, HEIGHT))
        self.mask = Image.new("RGB", (WIDTH, HEIGHT))

    def polygon(self, name: str, points: Sequence[tuple[float, float]]) -> None:
        label, typical = CLASSES[name]
        colour = np.clip(typical + self.rng.normal(0, 16, 3), 0, 255).astype(int)
        ImageDraw.Draw(self.image).polygon(points, tuple(colour.tolist()))
        ImageDraw.Draw(self.mask).polygon(points, label)

    def box(self, name: str, x: float, bottom: float, width: float, height: float) -> None:
        top, right = bottom - height, x + width
        self.polygon(name, [(x, top), (right, top), (right, bottom), (x, bottom)])


def draw_scene(rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    scene, between = Scene(rng), rng.uniform
    horizon = between(0.45, 0.6) * HEIGHT
    scene.box("sky", 0, HEIGHT, WIDTH, HEIGHT)
    for _ in range(rng.integers(3, 6)):
        scene.box("building", between(-10, WIDTH), horizon, between(16, 40), between(14, 42))
    scene.box("road", 0, HEIGHT, WIDTH, HEIGHT - horizon)
    for lane in (0.25, 0.75):
        far, near = between(0.4, 0.6) * WIDTH, (lane + between(-0.2, 0.2)) * WIDTH
        scene.polygon(
            "strip", [(far, horizon), (far + 2, horizon), (near + 8, HEIGHT), (near, HEIGHT)]
        )
    for _ in range(rng.integers(1, 3)):
        x, bottom, width = between(0, WIDTH - 24), between(horizon + 10, HEIGHT), between(18, 32)
        scene.box("car", x, bottom, width, width / 3)
        scene.box("car", x + width / 5, bottom - width / 3, width * 0.6, width / 4)
    for _ in range(rng.integers(1, 4)):
        x, bottom, height = between(4, WIDTH - 8), horizon + between(2, 16), between(30, 48)
        scene.box("pole", x, bottom, between(2, 4), height)
        if rng.random() < 0.75:
            side = between(7, 11)
            scene.box("sign", x + 1.5 - side / 2, bottom - height + side, side, side)
    noisy = np.asarray(scene.image) * between(0.8, 1.1) + rng.normal(0, 6, (HEIGHT, WIDTH, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), scene.mask


def generate(scratch: Path) -> Path:
    root = scratch / "toy"
    for number, (split, count) in enumerate(COUNTS.items()):
        for folder in ("images", "masks"):
            (root / split / folder).mkdir(parents=True)
        for index in range(count):
            image, mask = draw_scene(np.random.default_rng([number, index]))
            image.save(root / split / "images" / f"{split}{index:03}.png")
            mask.save(root / split / "masks" / f"{split}{index:03}.png")
    rows = [f"{name},{r},{g},{b}\n" for name, ((r, g, b), _) in CLASSES.items()]
    (root / "classes.csv").write_text("name,r,g,b\n" + "".join(rows), encoding="utf-8")
    return root
