"""The slow strand: what it sees, its cached features, and training on them."""

import os
from functools import partial

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning import Callback, Trainer
from safetensors.torch import load_file, save_file
from support import (
    SMALL_STRANDS,
    TWO_STRANDS,
    assert_same_training,
    blocks,
    cli,
    info,
    make_folders,
    photo,
    refusal,
    runs_in,
    save,
    train,
)
from torch.nn import functional as F

import braidseg
from braidseg.inference.slow_features import SlowFeatures
from braidseg.models.layers import Normalise
from braidseg.models.two_strands import SlowStrand, TwoStrands, ViewSize
from braidseg.scaling import resize_rgb
from braidseg.spec import IMAGENET
from braidseg.training.slow_context import projected_under_crop

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def network(classes=3, **options):
    return braidseg.create_model("braid_m", classes, pretrained=False, **SMALL_STRANDS | options)


@given(st.integers(8, 4000), st.integers(8, 4000), st.floats(0.1, 2), st.integers(1, 2000))
def test_a_view_keeps_its_shape_within_its_cost(height, width, zoom, tokens):
    rows, columns = (side / 14 for side in ViewSize(zoom, tokens, 14)(height, width))
    assert rows.is_integer() and columns.is_integer() and 1 <= rows * columns <= 2.25 * tokens
    if min(rows, columns) > 1:
        assert abs(rows - min(zoom * height / 14, (tokens * height / width) ** 0.5)) < 0.501


def test_the_features_are_timms_in_its_own_normalisation():
    strand = SlowStrand("test_vit3", False, 1, 100, IMAGENET).eval()
    whole, rgb = strand.encoder.transformer, torch.tensor(photo(0, (160, 160)))[None]
    config = timm.get_pretrained_cfg("test_vit3")
    assert config.mean != IMAGENET.mean
    own = (rgb / 255 - torch.tensor(config.mean)) / torch.tensor(config.std)
    taps = whole.forward_intermediates(
        own.permute(0, 3, 1, 2), strand.encoder.taps, intermediates_only=True
    )
    expected = torch.cat([F.layer_norm(t.permute(0, 2, 3, 1), t.shape[1:2]) for t in taps], 3)
    features = strand(Normalise()(rgb))
    torch.testing.assert_close(features, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("size", [(40, 56), (200, 120), (700, 900)])
def test_cached_features_are_those_that_the_network_computes(size):
    whole, rgb = network(), photo(1, size)
    strand = whole.slow
    view = torch.tensor(resize_rgb(rgb, strand.view_size(*size)))
    expected = strand(Normalise()(torch.tensor(rgb)[None]))[0]
    for _ in range(2):
        (features,) = SlowFeatures(whole)([view])
        assert (features - expected).abs().mean() < 0.02 * expected.abs().mean()


def test_other_weights_get_other_features():
    view = torch.tensor(photo(1, (48, 64)))
    one, other = (SlowFeatures(network())([view])[0] for _ in range(2))
    assert not torch.equal(one, other)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 999))
def test_projecting_only_what_a_crop_needs_changes_nothing(rows, columns, seed):
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(rows, columns, 8, generator=generator)
    centre, reach = torch.rand(2, 2, 1, 1, generator=generator)
    origins = 2.4 * centre - 1.2 + reach * (torch.rand(2, 3, 4, generator=generator) - 0.5)

    def project(patches):
        return F.pixel_shuffle(patches.permute(0, 3, 1, 2), 2)

    grid = origins.permute(1, 2, 0)[None]
    whole = F.grid_sample(project(features[None]), grid, padding_mode="border", align_corners=False)
    expected = whole[0] * (origins.abs().amax(0) <= 1)
    torch.testing.assert_close(
        projected_under_crop(features, origins, project), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("flip", [True, False])
def test_each_view_is_cut_as_its_crop_was(tmp_path, flip):
    """The picture is two ramps, and its views stand in for their features."""
    steps = [(np.arange(n) + 0.5) * 255 / n for n in (128, 96)]
    ramps = np.dstack([*np.meshgrid(*steps), np.zeros((96, 128))]).round().astype(np.uint8)
    make_folders(tmp_path / "val", [blocks()], first=1)
    (image,) = make_folders(tmp_path / "train", [blocks(size=(96, 128))]).glob("images/*")
    save(ramps, image)
    stream = braidseg.SegmentationDataModule(tmp_path, crop=64, colour=0, flip=flip).stream
    stream.view_size, kinds = ViewSize(1, 1000, 8), set()
    for item in map(stream.__getitem__, range(40)):
        view = item["views"].float()
        origins = F.interpolate(item["origins"][None], [4, 4], mode="bilinear")[0]
        cut = projected_under_crop(view, origins, lambda patches: patches.permute(0, 3, 1, 2))
        torch.testing.assert_close(cut, F.avg_pool2d(item["image"].float(), 16), atol=2, rtol=0)
        kinds.add((view.shape, bool(view[0, 0, 0] > view[0, -1, 0])))
    assert len(kinds) == 3 + flip and any(is_mirrored for _, is_mirrored in kinds) == flip


def test_a_run_is_the_same_whatever_the_cache_holds(small, tmp_path, cache, monkeypatch):
    first = train(tmp_path / "cold", *small, *TWO_STRANDS)
    files = sorted(cache.glob("features/*/*.npy"))
    assert 5 <= len(files) <= 17  # of 24 crops: up to four views of four pictures, and val

    with monkeypatch.context() as patch:
        patch.delattr(SlowFeatures, "_computed")
        assert_same_training(first, train(tmp_path / "warm", *small, *TWO_STRANDS))

    files[0].write_bytes(files[0].read_bytes()[:200])
    files[1].write_bytes(b"")
    assert_same_training(first, train(tmp_path / "damaged", *small, *TWO_STRANDS))

    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path / "none"))
    monkeypatch.setenv("BRAIDSEG_CACHE_GB", "0")
    said = cli("train", f"out={tmp_path}/full", *small, *TWO_STRANDS).err
    assert said.count("The cache is full") == 1 and not [*tmp_path.glob("none/features/*/*")]
    assert_same_training(first, *runs_in(tmp_path / "full"))


def test_scoring_reuses_features_and_agrees_with_the_whole_network(small, tmp_path, monkeypatch):
    run = train(tmp_path / "runs", *small, *TWO_STRANDS, "trainer.precision=32")
    words = ["evaluate", run, tmp_path / "small", "--json"]
    whole = cli(*words, "--backend", "torch").json
    monkeypatch.delattr(SlowFeatures, "_computed")
    assert cli(*words).json["pixel_accuracy"] == pytest.approx(whole["pixel_accuracy"], abs=0.01)


def test_a_run_resumes_exactly(small, tmp_path, monkeypatch):
    monkeypatch.setenv("INTERRUPT_AT", "4")

    class Interrupt(Callback):
        def on_train_batch_start(self, trainer, *_):
            if str(trainer.global_step) == os.environ.get("INTERRUPT_AT"):
                raise KeyboardInterrupt

    words = [*small, *TWO_STRANDS, f"out={tmp_path}/stopped"]
    with pytest.raises(KeyboardInterrupt):
        braidseg.train(*words, callbacks=[Interrupt()])
    (run,) = runs_in(tmp_path / "stopped")
    assert info(run)["step"] == 3
    monkeypatch.delenv("INTERRUPT_AT")
    braidseg.train(*words, callbacks=[Interrupt()])
    assert_same_training(run, train(tmp_path / "whole", *small, *TWO_STRANDS))


@pytest.mark.parametrize("precision", ["32", "bf16-mixed"])
def test_a_plain_trainer_learns_on_pictures_of_any_shape(tmp_path, precision):
    masks = [blocks(size=size) for size in [(48, 64), (64, 48), (32, 96)] * 2]
    data = braidseg.SegmentationDataModule(make_folders(tmp_path / "set", masks), 4, crop=32)
    module = braidseg.SegmentationModule(network(len(data.classes)), data.classes)
    before = {k: v.clone() for k, v in module.network.state_dict().items()}
    trainer = Trainer(max_steps=4, precision=precision, **QUIET)
    trainer.fit(module, data)
    changed = {k for k, v in module.network.state_dict().items() if not torch.equal(v, before[k])}
    assert "projection.0.weight" in changed and not any(k.startswith("slow.") for k in changed)

    (cached,) = trainer.validate(module, data, verbose=False)
    (direct,) = trainer.validate(module, data.val_dataloader(), verbose=False)
    assert cached["val/loss"] == pytest.approx(direct["val/loss"], rel=0.01)
    module.save(tmp_path / "model.safetensors")
    assert braidseg.load(tmp_path / "model.safetensors")(photo(0)).shape == photo(0).shape[:2]


def test_a_subclass_gets_the_same_recipe(small, tmp_path):
    class Mine(TwoStrands):
        pass

    words = [*small, "recipe.steps=1", f"out={tmp_path}/runs"]
    run = braidseg.train(*words, network=partial(Mine, **SMALL_STRANDS))
    settings = info(run.path)["settings"]
    assert settings["recipe.frozen_levels"] == 3


def test_the_slow_strand_can_start_from_a_file(small, tmp_path):
    weights = timm.create_model("test_vit3").state_dict()
    save_file(weights, file := tmp_path / "vit (1).safetensors")
    run = train(tmp_path / "runs", *small, *TWO_STRANDS, f"model.slow_weights={file}")
    stored = load_file(run / "model.safetensors")
    assert torch.equal(stored["slow.encoder.transformer.pos_embed"], weights["pos_embed"])
    file.unlink()
    assert braidseg.load(run).classes


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("model.slow=test_resnet", "not a plain ViT"),
        ("model.slow=dinov9", "model.slow=dinov9"),
        ("model.slow_weights=nowhere", "not a file"),
        ("model.zoom=0", "model.zoom"),
        ("model.dropout=1", "model.dropout"),
        ("model.tokens=1000000", "model.tokens"),
    ],
)
def test_wrong_keys_are_refused(small, tmp_path, word, said):
    assert said in refusal("train", *small, *TWO_STRANDS, word, f"out={tmp_path}/runs")
    assert not runs_in(tmp_path / "runs")
