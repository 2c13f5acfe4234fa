"""What can be shown of the GPU path without one. tests/gpu has the rest."""

import copy
import json
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.strategies import SingleDeviceStrategy
from support import REPOSITORY, SMALLER, TINY, cli, photo, python, refusal
from tiny import Tiny

import braidseg
from braidseg.data.crops import WholeImages
from braidseg.inference import devices
from braidseg.inference.gpu_backend import GpuBackend
from braidseg.inference.motion import follow
from braidseg.inference.replay import Waits
from braidseg.inference.torch_backend import TorchBackend
from braidseg.runs.machine import choose_hardware, precision_here
from braidseg.training import muon
from braidseg.training.graphed import GraphedLosses
from braidseg.training.losses import SegmentationLoss

QUIET = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}


class OnMeta(SingleDeviceStrategy):
    """The meta device has no values, so whatever would wait for one fails."""

    def __init__(self):
        super().__init__("meta")

    def setup_environment(self):
        pass


class Watch(Callback):
    def on_train_batch_start(self, trainer, *_):
        self.waits = Waits().__enter__()

    def on_train_batch_end(self, trainer, *_):
        self.waits.__exit__(None, None, None)
        if trainer.global_step == 2:
            raise StopAsyncIteration(self.waits.found)


@pytest.mark.parametrize("name", ["full", "braid_m"])
def test_a_step_neither_waits_for_its_device_nor_leaves_it(toy, monkeypatch, name):
    monkeypatch.setattr("braidseg.training.late.OneStepLate.add", lambda *_: [])
    monkeypatch.setattr("pytorch_lightning.loops.fit_loop.has_len_all_ranks", lambda *_: True)
    # The rest of it would fetch the weights.
    monkeypatch.setattr(Trainer, "_teardown", lambda self: self._signal_connector.teardown())
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # meta has none
    data = braidseg.SegmentationDataModule(toy, 2, crop=(64, 64), workers=0)
    network = braidseg.create_model(name, 7, pretrained=False, **SMALLER.get(name, {}))
    loss = SegmentationLoss(torch.ones(7), stride=2, dice=1, hard_threshold=0.7, focal=2)
    module = braidseg.SegmentationModule(network, data.classes, loss=loss)
    options = {"max_steps": 9, "limit_val_batches": 0, "callbacks": [Watch()]} | QUIET
    with pytest.raises(StopAsyncIteration) as stop:
        Trainer(accelerator="cpu", strategy=OnMeta(), **options).fit(module, data)
    assert stop.value.args == ([],)


def test_a_copy_from_the_host_counts_as_a_wait():
    with Waits() as waits:
        torch.ones(2, device="meta") * torch.tensor(2.0)
        assert not waits.found
        torch.ones(2).to("meta")
    assert len(waits.found) == 1


def test_gradients_that_are_computed_ahead_are_those_of_backward():
    torch.manual_seed(0)
    network, images = Tiny(3).eval(), torch.randn(2, 3, 8, 8)
    network[0].requires_grad_(False)
    twin = copy.deepcopy(network)
    graphed = GraphedLosses(network)
    for _ in range(2):
        (graphed(lambda x: {"loss": network(x).square().mean()}, images)["loss"] / 2).backward()
    twin(images).square().mean().backward()
    torch.testing.assert_close(*([p.grad for p in n.parameters()] for n in (network, twin)))


def test_matrices_that_are_orthogonalised_together_come_out_as_alone(monkeypatch):
    monkeypatch.setattr(muon, "has_bf16", lambda _: False)
    torch.manual_seed(0)
    shapes = [(256, 64, 3, 3), (96, 16, 1, 1), (40, 24), (32, 32), (16, 8, 3, 3), (1024, 16, 3, 3)]
    updates = [torch.randn(shape) for shape in shapes]
    alone = [muon._orthogonalised([u])[0] * muon._scale(u) for u in updates]
    torch.testing.assert_close(muon._directions(updates), alone, atol=1e-3, rtol=0)


def test_batches_to_score_hold_each_image_once_and_give_the_same_scores(toy):
    data = braidseg.SegmentationDataModule(toy)
    module = braidseg.SegmentationModule(Tiny(7), data.classes)
    samples, scores = data.dataset.labelled("val"), []
    for pixels, sizes in [(0, [1] * 24), (10 * 96 * 128, [10, 10, 4])]:
        batches = WholeImages(data.stream, samples, pixels)
        assert [len(batch) for batch in batches.batches] == sizes
        loader = torch.utils.data.DataLoader(batches, batch_size=None)
        Trainer(accelerator="cpu", **QUIET).validate(module, loader, verbose=False)
        scores.append([module.scores["miou"], module.scores["loss"]])
    assert scores[1] == pytest.approx(scores[0], abs=1e-4)


def test_logits_follow_a_flow_alike_on_the_device():
    rng = np.random.default_rng(0)
    logits = photo(0, (24, 40)).astype(np.float32)
    flow = np.broadcast_to(rng.uniform(-0.1, 0.1, 2).astype(np.float32), (8, 8, 2)).copy()
    moved = TorchBackend(Tiny(3), "cpu").follow(torch.tensor(logits), flow)
    np.testing.assert_allclose(moved, follow(logits, flow), atol=4)


class Tangled(torch.nn.Module):
    """Each layer has a reason to stay as it is."""

    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList(torch.nn.Conv2d(3, 3, 3, padding=1) for _ in range(4))
        self.norms = torch.nn.ModuleList(torch.nn.BatchNorm2d(3) for _ in range(3))
        self.relu = torch.nn.ReLU(inplace=True)
        for norm in self.norms:
            norm.running_mean.normal_()

    def forward(self, x):
        read_twice = self.convs[0](x)
        x = self.norms[0](read_twice) + read_twice
        x = self.relu(self.norms[1](self.convs[1](x))) + self.convs[1](x)
        x = self.norms[2](self.convs[2](x))
        return self.relu(self.convs[3](x)) - x


def test_folding_leaves_shared_layers_and_results_alone():
    network, rgb = Tangled(), photo(0)
    expected = TorchBackend(copy.deepcopy(network), "cpu").run(rgb)
    folded = GpuBackend(network, (16, 16), "cpu").run(rgb)
    torch.testing.assert_close(folded, expected, atol=1e-4, rtol=0)
    assert [type(norm).__name__ for norm in network.norms] == ["BatchNorm2d"] * 2 + ["Identity"]


@pytest.fixture
def gpu(monkeypatch):
    def pretend(capability):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Pretend GPU")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "compute_120"])

    return pretend


AUTO = {"accelerator": "auto", "devices": 1, "num_nodes": 1, "precision": "auto"}


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (13, 0)])
def test_on_cuda_a_job_does_not_depend_on_the_kind_of_gpu(gpu, capability):
    gpu(capability)
    assert choose_hardware(AUTO) == AUTO | {"accelerator": "cuda"}


@pytest.mark.parametrize("capability", [(6, 1), (7, 0), (9, 0)])
def test_a_gpu_without_kernels_is_named(gpu, tmp_path, capability, capsys):
    gpu(capability)
    message = refusal("train", *TINY, f"out={tmp_path}")
    assert "Pretend GPU" in message and "trainer.accelerator=cpu" in message
    assert devices._usable_device.__wrapped__() == "cpu"
    assert "sm_{}{}".format(*capability) in capsys.readouterr().err


@pytest.mark.skipif(torch.__version__ < "2.13", reason="needs a later torch")
def test_apples_gpu_is_chosen_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert choose_hardware(AUTO) == AUTO | {"accelerator": "mps"}
    assert precision_here(choose_hardware(AUTO)) == "32-true"


def test_a_job_on_the_cpu_is_also_scored_and_timed_there(tmp_path, small, monkeypatch):
    monkeypatch.setattr(devices, "_usable_device", partial(pytest.fail, "It looked for a GPU"))
    monkeypatch.setattr("shutil.which", lambda name: name if name == "nvidia-smi" else None)
    said = cli("train", *small, *TINY, "trainer.accelerator=cpu", f"out={tmp_path}/runs").err
    assert "starting on " in said and " cores" in said and "FPS" in said


@pytest.mark.slow
def test_a_compiled_run_takes_the_steps_of_a_plain_one(tmp_path, small):
    words = [*small, *TINY, "trainer.precision=32", f"out={tmp_path}/runs"]
    plain, compiled = (braidseg.train(*words, f"compile={value}") for value in (False, True))
    assert plain.path != compiled.path
    np.testing.assert_allclose(compiled.history["loss"], plain.history["loss"], rtol=0.02)


@pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU")
def test_make_gpu_says_that_there_is_none():
    assert "no CUDA GPU" in python(REPOSITORY / "benchmarks/gpu/check.py").out


@pytest.mark.slow
def test_the_gpu_benchmarks_run_at_a_tiny_size(tmp_path):
    python(REPOSITORY / "benchmarks/gpu/check.py", "--tiny", tmp_path)
    assert (pandas.read_csv(tmp_path / "inference.csv")["times_eager"] > 0).sum() == 2
    (row,) = pandas.read_csv(tmp_path / "training.csv").itertuples()
    assert row.times_plain > 0 and 0 < row.waiting_share < 1
    assert json.loads((tmp_path / "machine.json").read_text())["torch"] in torch.__version__
