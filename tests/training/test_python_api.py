"""`braidseg.train`, from a script and from a notebook."""

import json
import signal
from functools import partial

import pandas
import pytest
import torch
from own_parts import Activated, CtrlC
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from support import QUICK, TINY, assert_same_training, cli, info, refusal, runs_in
from tiny import Tiny
from torch import nn

import braidseg
from braidseg import UserError


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("braidseg.inference.benchmark.from_path", None)  # timing takes longest


def test_it_returns_the_run_that_the_command_would_train(small):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    run = braidseg.train(*small, *TINY)
    assert [run.path] == runs_in("runs")
    assert run.metrics == json.loads((run.path / "metrics.json").read_text())
    assert isinstance(run.history, pandas.DataFrame)
    assert list(run.history["step"]) == [3, 6]
    assert run.metrics["val"]["miou"] == pytest.approx(run.history["val_miou"].max(), abs=0.01)
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    assert "finished already" in cli("train", *small, *TINY).err
    assert braidseg.train(*small, *QUICK, network=Tiny).path == run.path


def test_a_network_takes_arguments_from_a_partial_or_from_keys(small):
    one = braidseg.train(*small, *QUICK, network=partial(Tiny, width=4))
    assert braidseg.train(*small, *QUICK, "model.width=4", network=Tiny).path == one.path
    assert torch.load(one.path / "last.ckpt")["weights"]["0.weight"].shape[0] == 4
    runs = [
        braidseg.train(*small, *QUICK, network=partial(Activated, activation=activation))
        for activation in (nn.ReLU, nn.Tanh)
    ]
    assert runs[0].history["loss"][0] != runs[1].history["loss"][0]


def test_a_network_that_cannot_be_imported_is_also_exported(small):
    run = braidseg.train(*small, *QUICK, network=lambda num_classes: Tiny(num_classes, 4))
    assert len(braidseg.load(run.path / "model.onnx").classes) == 2


def test_callbacks_run_and_a_repeat_with_the_same_objects_trains_nothing(small):
    class Counter(Callback):
        def __init__(self, count=0):
            self.count, self.steps, self.seen = count, 0, []

        def on_validation_end(self, trainer, module):
            self.steps = trainer.global_step
            self.seen.append(float(trainer.callback_metrics["val/miou"]))

    counter = Counter()
    callbacks = [counter, EarlyStopping("val/loss", 9), ModelCheckpoint(monitor="val/loss")]
    run = braidseg.train(*small, *TINY, callbacks=callbacks)
    assert counter.seen == pytest.approx(list(run.history["val_miou"]))
    assert braidseg.train(*small, *TINY, callbacks=callbacks).path == run.path
    assert len(counter.seen) == 2


def test_callbacks_that_serve_several_runs_start_each_afresh(small):
    stop = EarlyStopping("val/loss", min_delta=9, patience=2)
    callbacks, steps = [stop, ModelCheckpoint()], ["recipe.steps=12"]
    runs = [braidseg.train(*small, *TINY, *steps, f"seed={n}", callbacks=callbacks) for n in (0, 1)]
    assert [run.info["step"] for run in runs] == [9, 9]
    assert runs[0].info["group"] == runs[1].info["group"]
    assert all(len([*run.path.glob("checkpoints/*.ckpt")]) == 1 for run in runs)


def test_ctrl_c_is_a_keyboard_interrupt_and_the_same_call_goes_on(small, monkeypatch, capsys):
    call = partial(braidseg.train, *small, *QUICK, network=Tiny, callbacks=[CtrlC()])
    unbroken = call("out=unbroken")
    monkeypatch.setenv("CTRL_C_AT", "2")
    with pytest.raises(KeyboardInterrupt):
        call()
    (folder,) = runs_in("runs")
    assert (info(folder)["state"], info(folder)["step"]) == ("interrupted", 2)
    assert "braidseg.train" in refusal("resume", folder, "--trust-code")
    assert call().path == folder
    assert "continuing from step 2" in capsys.readouterr().err
    assert_same_training(unbroken.path, folder)


def test_a_keyboard_interrupt_that_is_raised_stays_one(small):
    class Raises(Callback):
        def on_train_batch_end(self, *_):
            raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        braidseg.train(*small, *TINY, callbacks=[Raises()])
    assert signal.getsignal(signal.SIGINT) == handler


def test_fast_dev_run_gives_no_run(small):
    assert braidseg.train(*small, *TINY, "trainer.fast_dev_run=true") is None


@pytest.mark.parametrize(
    ("words", "options", "told"),
    [
        (["recipe.stps=3"], {}, "recipe.steps"),
        (["-m", "seed=0,1"], {}, "one job"),
        (["seed=0,1"], {}, "one job"),
        (["hydra/sweeper=optuna"], {}, "one job"),
        (["experiment=ablation"], {}, "one job"),
        (["model=full recipe.steps=3"], {}, "own argument"),
        ([["model=full"]], {}, "own argument"),
        (["model=full"], {"network": Tiny}, "not both"),
        ([], {"network": Tiny(2)}, "not an instance of Tiny"),
        ([], {"network": partial(Tiny, 2)}, "by keyword"),
        ([], {"network": partial(Tiny, width=object())}, "width"),
        ([], {"network": partial(Activated, activation=nn.LeakyReLU(0.3))}, "activation"),
        ([], {"network": nn.ReLU}, "num_classes"),
        ([], {"network": Tiny, "callbacks": [CtrlC]}, r"CtrlC\(\)"),
        (["trainer.devices=2"], {"network": Tiny, "callbacks": [CtrlC()]}, "module"),
    ],
)
def test_mistakes(small, tmp_path, words, options, told):
    with pytest.raises(UserError, match=told):
        braidseg.train(*small, *QUICK, *words, **options)
    assert not (tmp_path / "runs").exists()


CELLS = """
import braidseg, signal
from pytorch_lightning import Callback
from torch import nn
WIDTH = 4
# %%
class Net(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.Conv2d(3, WIDTH, 3, 2, 1), nn.ReLU(), nn.Conv2d(WIDTH, num_classes, 1))

steps = []
class Presses(Callback):
    def on_train_batch_end(self, trainer, *_):
        steps.append(trainer.global_step)
        if steps == [1, 2]:
            signal.raise_signal(signal.SIGINT)

def train():
    return braidseg.train(*WORDS, network=Net, callbacks=[Presses()])
# %%
try:
    train()
except KeyboardInterrupt:
    assert steps == [1, 2]
# %%
run = train()
assert steps == [1, 2, 3, 4, 5, 6], steps
# %%
class Net(nn.Sequential):
    "Run again, with a docstring."

    def __init__(self, num_classes):
        super().__init__(
            nn.Conv2d(3, WIDTH, 3, 2, 1),  # and a comment
            nn.ReLU(),
            nn.Conv2d(WIDTH, num_classes, 1),
        )

assert train().path == run.path
assert len(braidseg.load(run.path, trust_code=True).classes) == 2
# %%
WIDTH = 6
assert train().path != run.path
"""


@pytest.mark.slow
def test_in_a_notebook(small, tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    cells = [f"WORDS = {[*small, *QUICK]}", *CELLS.split("# %%")]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, timeout=600).execute()
    run, _ = runs_in("runs")
    root = small[1].partition("=")[2]
    assert "model.onnx" in refusal("evaluate", run, root, "--trust-code")
    cli("evaluate", run / "model.onnx", root)
