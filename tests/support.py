"""Running the real command, and making small datasets."""

import io
import json
import multiprocessing
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from braidseg.cli.main import main
from braidseg.data.opening import open_dataset
from braidseg.data.options import DataOptions

REPOSITORY = Path(__file__).parents[1]
QUICK = ["recipe.steps=6", "recipe.val_every=3", "recipe.crop=[32,32]", "recipe.batch_size=4"]
TINY = ["model._target_=tiny.Tiny", *QUICK]
SMALL_STRANDS = {"backbone": "test_efficientnet", "slow": "test_vit3", "tokens": 12, "width": 16}
TWO_STRANDS = [
    *("model=braid_m", "pretrained=false", *QUICK),
    *(f"model.{key}={value}" for key, value in SMALL_STRANDS.items()),
]
# What makes each named network quick to test.
SMALLER = {"aspp_resnet": {"backbone": "resnet18"}, "smp": {"backbone": "test_resnet"}}
SMALLER |= {f"braid_{size}": {"slow": "test_vit3", "tokens": 20} for size in ("m", "l", "teacher")}


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*words, status=0):
    """In this process, which spares each test the seconds that torch takes to import."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    argv = ["braidseg", *map(str, words)]
    with mock.patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    assert code == status, err.getvalue()
    return Result(code, out.getvalue(), err.getvalue())


def refusal(*words):
    message = cli(*words, status=1).err
    assert "Traceback" not in message, message
    return message


def python(*words, status=0, **options):
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def _forked_main(words, environment):
    os.environ.update(environment)
    sys.argv = ["braidseg", *words]
    main()


def start(*words, **environment):
    """The command in a process of its own, forked from one that has done the importing."""
    context = multiprocessing.get_context("forkserver")
    modules = ["runs.launch", "runs.fit", "runs.finish", "runs.app"]
    context.set_forkserver_preload([f"braidseg.{m}" for m in modules] + ["timm.optim"])
    process = context.Process(target=_forked_main, args=([*map(str, words)], environment))
    process.start()
    return process


def train(out, *overrides):
    cli("train", f"out={out}", *overrides)
    (run,) = runs_in(out)
    return run


def runs_in(out):
    return sorted(path.parent for path in Path(out).glob("*/run.json"))


def info(run):
    return json.loads((run / "run.json").read_text())


def assert_same_training(one, other):
    import torch

    assert (one / "history.csv").read_text() == (other / "history.csv").read_text()
    np.testing.assert_equal(*(load_file(run / "model.safetensors") for run in (one, other)))
    last = [torch.load(run / "last.ckpt")["weights"] for run in (one, other)]
    torch.testing.assert_close(*last, rtol=0, atol=0)


def real_data(name):
    path = REPOSITORY.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the real data in {path}")
    return path


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def photo(seed, size=(48, 64)):
    cells = np.random.default_rng(seed).integers(256, size=(12, 12, 3), dtype=np.uint8)
    return np.array(Image.fromarray(cells).resize(size[::-1], Image.Resampling.BICUBIC))


def blocks(values=(0, 1), size=(48, 64)):
    """A mask of upright stripes, one for each value."""
    stripes = np.arange(size[1]) * len(values) // size[1]
    return np.tile(np.array(values, np.uint8)[stripes], (size[0], *[1] * np.ndim(values)))


def make_folders(root, masks, suffix=".png", first=0, **options):
    for index, mask in enumerate(masks, first):
        size = mask.size[::-1] if isinstance(mask, Image.Image) else mask.shape[:2]
        save(photo(index, size), root / "images" / f"{index:03}.png")
        save(mask, root / "masks" / f"{index:03}{suffix}", **options)
    return root


def dataset(root, **options):
    return open_dataset(root, DataOptions(**options))


def printed_fixes(message):
    """Each override in a message, as a shell would pass it on."""
    words = re.findall(r"""'data\.\w+=(?:'"'"'|[^'])*'|data\.\w+=[\w/.]*\w""", message)
    return [shlex.split(word)[0] for word in words]


def labels_of(root, **options):
    """Every mask as class ids, in the order of their names."""
    opened = dataset(root, **options).refuse_if_broken()
    return [opened.read_labels(s) for s in sorted(opened.facts, key=lambda s: s.name)]


def make_cityscapes(root, size=(32, 64)):
    for number, (split, count) in enumerate({"train": 3, "val": 2, "test": 2}.items()):
        for index in range(count):
            name = f"{split}/town/town_00000{number}_00000{index}"
            mask = blocks((0, 1) if split == "test" else (7, 26, 33, 4), size)
            save(photo(10 * number + index, size), root / f"leftImg8bit/{name}_leftImg8bit.png")
            save(mask, root / f"gtFine/{name}_gtFine_labelIds.png")
    return root


def make_voc(root):
    base = root / "VOCdevkit" / "VOC2012"
    lists = {"train": ["a", "b"], "val": ["c"], "test": ["d"]}
    for index, name in enumerate("abcdef"):
        save(photo(index), base / "JPEGImages" / f"{name}.jpg")
    for name in "abc":
        mask = Image.fromarray(blocks((0, 1, 15, 255)))
        mask.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
        save(mask, base / "SegmentationClass" / f"{name}.png")
    (base / "ImageSets" / "Segmentation").mkdir(parents=True)
    for split, names in lists.items():
        (base / "ImageSets" / "Segmentation" / f"{split}.txt").write_text("\n".join(names))
    return root


CAMVID_FRAMES = {
    "0001TP_006690": "train",
    "0001TP_008550": "test",
    "0006R0_f00930": "train",
    "0016E5_07959": "val",
    "0016E5_08190": "train",
    "Seq05VD_f00000": "test",
}


def make_camvid(root):
    for index, (name, split) in enumerate(CAMVID_FRAMES.items()):
        save(photo(index), root / split / f"{name}.png")
        save(blocks((0, 1, 8, 11)), root / f"{split}annot" / f"{name}.png")
    return root


def write_clip(path, frames):
    """At 30 frames a second."""
    import av

    with av.open(str(path), "w") as container:
        height, width = frames[0].shape[:2]
        stream = container.add_stream("libx264", 30, width=width, height=height)
        for rgb in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())
    return path
