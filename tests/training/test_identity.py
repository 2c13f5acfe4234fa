"""A run is the same run for as long as what is trained is the same."""

import importlib
import sys
import time
from pathlib import Path
from textwrap import dedent

import pytest
from pytorch_lightning import Callback
from support import QUICK, TINY, cli, runs_in

import braidseg
from braidseg.runs.code_hash import code_hash

FILES = {
    "lab_net.py": """
        from torch import nn
        from lab.blocks import block

        class Net(nn.Sequential):
            def __init__(self, num_classes):
                super().__init__(block(3), nn.Conv2d(8, num_classes, 1))
    """,
    "lab/__init__.py": "",
    "lab/blocks.py": """
        from torch import nn
        from . import sizes

        def block(inputs):
            return nn.Conv2d(inputs, 8, sizes.KERNEL, 2)
    """,
    "lab/sizes.py": "KERNEL = 3",
    "lab/unused.py": "SIZE = 1",
    "lab_loss.py": """
        import torch.nn.functional as F

        def loss(logits, target):
            from lab_weights.scales import SCALE
            return SCALE * F.cross_entropy(logits, target, ignore_index=255)
    """,
    "lab_weights/scales.py": "SCALE = 2",
    "lab_callback.py": """
        from pytorch_lightning import Callback

        class Shrink(Callback):
            def on_train_batch_end(self, trainer, module, *_):
                next(module.parameters()).data.mul_(0.9)
    """,
}
OWN = [
    "model._target_=lab_net.Net",
    "recipe.loss._target_=lab_loss.loss",
    "callbacks.shrink._target_=lab_callback.Shrink",
    *QUICK,
    "recipe.steps=1",
]


def forget():
    """As a new process would."""
    for name in [
        name for name in sys.modules if name == "lab" or name.startswith(("lab_", "lab."))
    ]:
        del sys.modules[name]
    importlib.invalidate_caches()


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    for name, source in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(dedent(source))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # edits come within its one second
    monkeypatch.setattr("braidseg.inference.benchmark.from_path", None)  # timing takes longest
    yield
    forget()


def edit(name, old, new):
    source = Path(name).read_text()
    assert old in source
    Path(name).write_text(source.replace(old, new))


def trains(*words):
    forget()
    before = runs_in("runs")
    is_finished = "finished already" in cli("train", *words).err
    assert len(runs_in("runs")) == len(before) + (not is_finished)
    return not is_finished


def test_what_changes_no_behaviour_keeps_the_run(small):
    assert trains(*small, *OWN)
    edit("lab_net.py", "(nn.Sequential):", '(nn.Sequential):  # mine\n    """A network."""\n')
    edit("lab_net.py", "(self, num_classes)", "(\n        self, num_classes: Any,\n    ) -> None")
    edit("lab_net.py", "from torch", "from typing import Any\nfrom torch")
    edit("lab/blocks.py", "from torch import nn\nfrom . import sizes", "from . import sizes\n")
    edit("lab/blocks.py", "def block", "from torch import nn\n\n\ndef block")
    edit("lab/sizes.py", "KERNEL = 3", '"""Sizes."""\r\nKERNEL: int = (3)')
    edit("lab/unused.py", "1", "2")
    edit("lab_loss.py", "import torch", "from __future__ import annotations\nimport torch")
    edit("lab_loss.py", "=255)", "=0xFF)  # padding")
    edit("lab_callback.py", "0.9)", ".90)\nif __name__ == '__main__':\n    print(Shrink())")
    assert not trains(*small, *OWN)


@pytest.mark.parametrize(
    "change",
    [
        ("lab_net.py", "block(3),", "block(3), nn.ReLU(),"),
        ("lab/blocks.py", "KERNEL, 2", "KERNEL, 1"),
        ("lab/sizes.py", "3", "5"),
        ("lab_loss.py", "SCALE *", "SCALE +"),
        ("lab_weights/scales.py", "2", "3"),
        ("lab_callback.py", "0.9", "0.8"),
    ],
    ids=lambda change: change[0],
)
def test_a_real_change_starts_a_new_run(small, change):
    assert trains(*small, *OWN)
    edit(*change)
    assert trains(*small, *OWN)


def test_what_only_watches_keeps_the_run(small):
    assert trains(*small, *TINY)
    for words in (
        "trainer.enable_progress_bar=false trainer.log_every_n_steps=1 trainer.profiler=simple",
        "logger=[wandb,tensorboard] logger.offline=true sweep=mine checkpoint_minutes=1",
        "logger._target_=pytorch_lightning.loggers.CSVLogger data.workers=1",
        "callbacks.rate._target_=pytorch_lightning.callbacks.LearningRateMonitor",
        "callbacks.gone=null recipe.loss=cross_entropy recipe.augment=[]",
        "trainer.accumulate_grad_batches=1 trainer.fast_dev_run=false trainer.max_time=null",
    ):
        assert not trains(*small, *TINY, *words.split()), words
    assert trains(*small, *TINY, "trainer.gradient_clip_val=0.1")


def test_a_file_that_was_edited_but_not_reloaded_is_not_taken_for_the_new_code(small, capsys):
    """In a notebook, the old code would be trained, and its score stored as the new code's."""
    first = braidseg.train(*small, *OWN)
    edit("lab/blocks.py", "def block", "# A comment.\ndef block")
    assert braidseg.train(*small, *OWN).path == first.path
    edit("lab_net.py", "block(3),", "block(3), nn.ReLU(),")
    assert "has changed" not in capsys.readouterr().err
    assert braidseg.train(*small, *OWN).path == first.path
    assert "lab_net.py has changed" in capsys.readouterr().err
    importlib.reload(sys.modules["lab_net"])
    second = braidseg.train(*small, *OWN)
    assert second.history["loss"][0] != first.history["loss"][0]
    assert not trains(*small, *OWN)


CELL = """
import functools, torch
from dataclasses import dataclass
from types import SimpleNamespace
from torch import nn
from lab.blocks import block

ARGS = SimpleNamespace(act=torch.relu, dtype=torch.float32, groups=1)
WIDTHS = [8, 16]
OPTIONS = {"mode": "nearest"}

@dataclass
class Config:
    depth: int = 2

@functools.cache
def cached():
    return 5

def twice(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(function(x))
    return wrapper

@twice
def helper(x):
    return x * 2

class Other:
    def method(self):
        return 7

bound = Other().method

class Net(nn.Module):
    scale = 1

    def __init__(self, num_classes, config=Config()):
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(3, w, 1) for w in WIDTHS)
        self.first = block(cached() + bound())

    @torch.no_grad()
    def peek(self):
        return 11

    def forward(self, x):
        if x.ndim in (3, 4) and x.device.type in {"cpu", "cuda"}:
            x = nn.functional.interpolate(x, size=4, **OPTIONS)
        try:
            return ARGS.act(helper(x))
        except ValueError:
            return x
"""


def hash_of_cell(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return code_hash([namespace["Net"]])


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("    scale = 1", '    """Mine."""\n    scale: int = 1  # one', True),
        ("def forward(self, x):", 'def forward(self, x: torch.Tensor):\n        "Logits."', True),
        ("(x, size=4, **OPTIONS)", "(\n  x,\n  size=4,\n  **OPTIONS,\n)", True),
        ("class Config:", 'class Config:\n    "Sizes."', True),
        ("bound = ", "layers = 3\nbound = ", True),
        ("[8, 16]", "[8, 32]", False),
        ("nearest", "bilinear", False),
        ("int = 2", "int = 3", False),
        ("return 5", "return 6", False),
        ("return 7", "return 8", False),
        ("return 11", "return 12", False),
        ("x * 2", "x * 3", False),
        ("function(function(x))", "function(x)", False),
        ("scale = 1", "scale = 2", False),
        ("(3, 4)", "(3, 5)", False),
        ('"cuda"', '"mps"', False),
        ("size=4", "scale_factor=4", False),
        ("torch.relu", "torch.tanh", False),
        ("float32", "float16", False),
        ("groups=1", "groups=3", False),
        ("3, w, 1", "3, w, 3", False),
    ],
)
def test_a_notebooks_cell(monkeypatch, old, new, is_same):
    monkeypatch.syspath_prepend(".")
    assert old in CELL
    assert (hash_of_cell(CELL.replace(old, new)) == hash_of_cell(CELL)) == is_same


def test_a_cell_follows_its_imports(monkeypatch):
    monkeypatch.syspath_prepend(".")
    before = hash_of_cell(CELL)
    edit("lab/sizes.py", "3", "5")
    forget()
    assert hash_of_cell(CELL) != before


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("if x:\n  x += 1\n  x *= 2\nreturn x", "if x:\n  x += 1\nx *= 2\nreturn x"),
        ("return f(x, mode='a')", "return f(x, kind='a')"),
        ("return x[1:]", "return x[:1]"),
        ("return x[..., 0]", "return x[None, 0]"),
    ],
)
def test_functions_in_a_cell_that_differ_only_a_little(one, other):
    sources = ("def Net(x):\n  " + body.replace("\n", "\n  ") for body in (one, other))
    assert len({*map(hash_of_cell, sources)}) == 2


def test_callbacks_from_python_count_by_their_arguments():
    from pytorch_lightning.callbacks import GradientAccumulationScheduler, WeightAveraging
    from torch.optim.swa_utils import get_ema_avg_fn

    def hashes(*callbacks):
        return {code_hash([callback], takes_notes=True) for callback in callbacks}

    assert len(hashes(*(WeightAveraging(avg_fn=get_ema_avg_fn(d)) for d in (0.9, 0.9, 0.99)))) == 2
    assert len(hashes(*(GradientAccumulationScheduler({0: n}) for n in (2, 2, 4)))) == 2

    class Halves(Callback):
        def __init__(self, milestones, notes):
            self.steps, self.notes, self.began = sorted(milestones), notes, time.time()

    notes = []
    (before,) = hashes(Halves([1, 2], notes))
    notes.append("seen")
    assert hashes(Halves([1, 2], notes), Halves([1, 2], [])) == {before}
    assert hashes(Halves([1, 3], notes)) != {before}
