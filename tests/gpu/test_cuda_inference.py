import copy

import numpy as np
import pytest
import torch
from PIL import Image
from support import SMALLER, cli, photo, save
from tiny import Tiny

import braidseg
from braidseg.inference.gpu_backend import GpuBackend
from braidseg.inference.torch_backend import FromBytes, TorchBackend
from braidseg.runs.catalogue import model_names
from braidseg.training.settling import settle

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", model_names())
def test_replayed_in_half_precision_a_network_gives_the_cpus_labels(name):
    torch.manual_seed(0)
    network = braidseg.create_model(name, 5, pretrained=False, **SMALLER.get(name, {}))
    batch = torch.tensor(np.stack([photo(seed, (96, 128)) for seed in range(8)]))
    settle(network, FromBytes(network), [batch])
    cpu, gpu = TorchBackend(copy.deepcopy(network), "cpu"), GpuBackend(network, (96, 128))
    for size, count in [((96, 128), 6), ((110, 50), 8)]:
        photos = [photo(seed, size) for seed in range(count)]
        results = [gpu.run(rgb) for rgb in photos]  # a later frame must not overwrite them
        assert gpu.replay.is_replaying
        for rgb, logits in zip(photos, results, strict=True):
            full = (2 * size[0] + 1, 2 * size[1])
            assert np.mean(gpu.to_labels(logits, full) == cpu.to_labels(cpu.run(rgb), full)) > 0.93


class Undecided(Tiny):
    def forward(self, images):
        logits = super().forward(images + torch.zeros(1, device=images.device))
        return logits if images.mean() > 0 else -logits


def test_a_network_that_looks_at_its_values_is_not_replayed():
    network = Undecided(3)
    cpu, gpu = TorchBackend(copy.deepcopy(network), "cpu"), GpuBackend(network, (48, 64))
    for level in [250] * 5 + [5]:
        rgb = np.full((48, 64, 3), level, np.uint8)
        np.testing.assert_allclose(gpu.to_numpy(gpu.run(rgb)), cpu.run(rgb), atol=0.02)


def test_predict_and_stream_give_the_cpus_labels(toy_run, toy, tmp_path):
    scene = np.array(Image.open(toy / "val/images/val000.png"))
    frames = [np.roll(scene, shift, 1) for shift in range(8)]
    gpu, cpu = braidseg.load(toy_run), braidseg.load(toy_run, backend="onnxruntime")
    assert np.mean(np.stack([*gpu.stream(frames)]) == np.stack([*cpu.stream(frames)])) > 0.995
    assert gpu.backend.replay.is_replaying
    for number, frame in enumerate(frames):
        save(frame, tmp_path / f"photos/{number}.png")
    out = tmp_path / "out"
    assert (
        "float16"
        in cli("predict", toy_run, tmp_path / "photos", "--out", out, "--matte", "car").err
    )
    for number, frame in enumerate(frames):
        assert np.mean(np.array(Image.open(out / f"masks/{number}.png")) == cpu(frame)) > 0.995
