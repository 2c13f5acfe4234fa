import copy
import json
import signal

import pandas
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from support import SMALL_STRANDS, TINY, cli, info, python, runs_in, start, train

import braidseg
from braidseg.training.muon import Muon

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

SHORT = ["recipe.steps=60", "recipe.val_every=30", "recipe.crop=[64,64]", "data.workers=2"]
NETWORKS = {"full": {"head_width": 32}, "braid_m": SMALL_STRANDS | {"pretrained": False}}


@pytest.mark.parametrize("setting", ["cuda_graphs=true", "trainer.precision=16-mixed"])
def test_it_learns_and_every_path_agrees_with_the_cpu(tmp_path, toy, setting):
    said = cli("train", "model.head_width=32", *SHORT, setting, f"out={tmp_path}").err
    assert f"starting on {torch.cuda.get_device_name()}" in said
    (run,) = runs_in(tmp_path)
    has_scaler = "MixedPrecision" in torch.load(run / "last.ckpt")
    assert info(run)["precision"] == ("16-mixed" if has_scaler else "bf16-mixed")
    assert has_scaler or setting == "cuda_graphs=true"
    scored = json.loads((run / "metrics.json").read_text())["val"]["miou"]
    validated = pandas.read_csv(run / "history.csv")["val_miou"].max()
    assert scored > 0.5 and validated == pytest.approx(scored, abs=0.01)
    fast = cli("evaluate", run, toy, "--backend", "torch", "--json").json
    assert fast["precision"] == "float16" and fast["miou"] == pytest.approx(scored, abs=0.005)
    on_cpu = cli("evaluate", run, toy, "--backend", "onnxruntime", "--json").json
    assert on_cpu["miou"] == pytest.approx(scored, abs=0.001)
    assert "of pixels agree" in cli("export", run, "--out", tmp_path / "model.onnx").out


def fitted(name, toy, *callbacks, accumulate=1, rounds=1, **options):
    torch.manual_seed(0)
    data = braidseg.SegmentationDataModule(toy, 4, crop=(64, 64), workers=1)
    network = braidseg.create_model(name, len(data.classes), **NETWORKS[name])
    module = braidseg.SegmentationModule(network, data.classes, **options)
    Trainer(
        max_steps=12 * rounds,
        devices=1,
        val_check_interval=12 if rounds > 1 else None,
        accumulate_grad_batches=accumulate,
        callbacks=[*callbacks],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    ).fit(module, data)
    return module


class Steps(Callback):
    def __init__(self):
        self.losses, self.gradients, self.replays = [], [], 0

    def on_before_optimizer_step(self, trainer, module, optimizer):
        found = [p.grad.flatten() for p in module.parameters() if p.grad is not None]
        self.gradients.append(torch.cat(found))

    def on_train_batch_end(self, trainer, module, outputs, *_):
        self.losses.append(outputs["losses"]["loss"])
        self.replays += bool(module._graphed and module._graphed.replay.is_replaying)


@pytest.mark.parametrize(("name", "accumulate"), [("full", 2), ("braid_m", 1)])
def test_a_replayed_step_has_the_losses_gradients_and_statistics_of_a_plain_one(
    toy, name, accumulate
):
    # Weights that stay as they are keep rounding errors from growing.
    still = {"optimizer": lambda groups: torch.optim.SGD(groups, 0), "settle_batches": 0}
    plain, replayed = Steps(), Steps()
    modules = [
        fitted(name, toy, steps, accumulate=accumulate, cuda_graphs=steps is replayed, **still)
        for steps in (plain, replayed)
    ]
    assert (plain.replays, replayed.replays) == (0, 12 * accumulate - 3)
    torch.testing.assert_close(replayed.losses, plain.losses, rtol=2e-3, atol=0)
    for one, other in zip(plain.gradients, replayed.gradients, strict=True):
        assert (one - other).norm() < 0.05 * one.norm()
    torch.testing.assert_close(*(m.state_dict() for m in modules), rtol=0.01, atol=0.01)


def test_two_strands_and_muon_learn_across_validations(toy):
    steps = Steps()
    module = fitted("braid_m", toy, steps, rounds=3, cuda_graphs=True)
    assert steps.replays == 3 * (12 - 3) and module.scores["miou"] > 0.3


class NoWaiting(Callback):
    def on_train_batch_start(self, trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if 6 <= trainer.global_step < 10 else "default")

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("graphs", [False, True])
def test_a_step_of_the_command_never_waits(tmp_path, graphs):
    run = braidseg.train(
        *("model.head_width=32", *SHORT, "recipe.hard_threshold=0.7", f"out={tmp_path}"),
        *("recipe.steps=12", "recipe.val_every=12", f"cuda_graphs={graphs}"),
        callbacks=[NoWaiting()],
    )
    assert run.history["step"].tolist() == [10, 12]


def test_muon_takes_the_cpus_steps():
    torch.manual_seed(0)
    shapes = [(256, 64, 3, 3), (96, 16, 1, 1), (40, 24), (32, 32), (1024, 128, 3, 3), (7,)]
    first = [torch.nn.Parameter(torch.zeros(shape)) for shape in shapes]
    second = [torch.nn.Parameter(p.detach().cuda()) for p in copy.deepcopy(first)]
    optimisers = Muon(first), Muon(second)
    for _ in range(6):
        for one, other in zip(first, second, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.cuda()
        for optimiser in optimisers:
            optimiser.step()
    for one, other in zip(first, second, strict=True):
        assert (one - other.cpu()).norm() < 0.1 * one.norm()


@pytest.mark.parametrize("has_bf16", [(True, False), (False, True)])
def test_a_run_goes_on_with_another_kind_of_gpu(tmp_path, monkeypatch, has_bf16):
    words = ["train", *TINY, "data.workers=0", f"out={tmp_path}"]
    monkeypatch.setattr("braidseg.runs.machine.has_bf16", lambda _: has_bf16[0])
    with monkeypatch.context() as patch:
        patch.setattr("braidseg.runs.progress.Recorder.on_train_batch_start", stop_after_step_4)
        cli(*words, status=1)
    monkeypatch.setattr("braidseg.runs.machine.has_bf16", lambda _: has_bf16[1])
    assert "continuing from step 3" in cli(*words).err
    (run,) = runs_in(tmp_path)
    assert info(run)["state"] == "finished"
    assert info(run)["precision"] == "+".join(
        "bf16-mixed" if has else "16-mixed" for has in has_bf16
    )


def stop_after_step_4(self, trainer, *_):
    if trainer.global_step == 4:
        raise OSError("The node is gone")


def test_a_signal_loses_no_step_of_the_history(tmp_path):
    words = ["train", *TINY, "model._target_=tiny.Faulty", "recipe.steps=30", "recipe.val_every=30"]
    words += ["data.workers=2", f"out={tmp_path}/stopped"]
    process = start(*words, SIGNAL_AT_STEP="14", SIGNAL=str(int(signal.SIGTERM)))
    process.join(120)
    assert "continuing from step 14" in cli(*words).err
    whole = train(tmp_path / "whole", *words[1:-1])
    (stopped,) = runs_in(tmp_path / "stopped")
    histories = [
        pandas.read_csv(run / "history.csv")[["step", "lr", "loss"]] for run in (whole, stopped)
    ]
    pandas.testing.assert_frame_equal(*histories, rtol=0.01)


def test_the_cpu_is_used_alone_if_it_is_asked_for(tmp_path):
    words = [*TINY, "trainer.accelerator=cpu", f"out={tmp_path}"]
    script = f"import braidseg, torch; run = braidseg.train(*{words})\n"
    script += "print(run.speed['backend'], torch._C._cuda_hasPrimaryContext(0))"
    assert python("-c", script).out.split()[-2:] in (
        ["openvino", "False"],
        ["onnxruntime", "False"],
    )
