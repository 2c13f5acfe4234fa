import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, cli, photo, refusal, train

import braidseg
from braidseg.inference.onnx_file import OnnxFile
from braidseg.models.weights import read_weights
from braidseg.run_folder import RunFolder
from braidseg.runs.checkpoints import read_checkpoint

RELEASED_RUN = Path(__file__).parent / "format-1/run"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run = train(tmp_path_factory.mktemp("whole"), *TINY)
    cli("export", run, "--out", run / "model.onnx", "--trust-code")
    return run


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "my run")


def zero_the_middle(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2 : len(contents) // 2 + 512] = bytes(512)
    path.write_bytes(contents)


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-700])


def labels(model):
    return braidseg.load(model, backend="onnxruntime", trust_code=True)(photo(0))


@pytest.mark.parametrize("damage", [zero_the_middle, cut_off])
def test_a_damaged_checkpoint_is_named_and_its_fix_works(run, whole, damage):
    damage(run / "last.ckpt")
    (run / "model.safetensors").unlink()
    assert f"{run / 'last.ckpt'} is damaged" in refusal("resume", run, "--trust-code")
    (run / "last.ckpt").unlink()
    cli("resume", run, "--trust-code")
    assert (run / "history.csv").read_text() == (whole / "history.csv").read_text()


def mark_a_tensor_as_a_folder(path):
    contents = bytearray(path.read_bytes())
    contents[contents.rindex(b"archive/data/0") - 8] = 0x10  # its attributes, in the zip's index
    path.write_bytes(contents)


@pytest.mark.parametrize("damage", [zero_the_middle, mark_a_tensor_as_a_folder])
def test_damage_to_a_released_checkpoint_is_found(tmp_path, damage):
    damage(Path(shutil.copy(RELEASED_RUN / "last.ckpt", tmp_path)))
    with pytest.raises(braidseg.UserError, match="is damaged"):
        read_checkpoint(RunFolder(tmp_path))


@pytest.mark.parametrize("damage", [zero_the_middle, cut_off])
def test_damaged_weights_are_named_and_their_fix_works(run, whole, tmp_path, damage):
    weights = run / "model.safetensors"
    damage(weights)
    for words in (
        ["evaluate", run, "toy", "--trust-code"],
        ["export", run, "--out", tmp_path / "a.onnx", "--trust-code"],
    ):
        message = refusal(*words)
        assert f"{weights} is damaged" in message
    weights.unlink()
    cli(*shlex.split(message.partition("run: braidseg")[2].splitlines()[0]), "--trust-code")
    assert weights.read_bytes() == (whole / "model.safetensors").read_bytes()


def test_damaged_weights_start_no_training(run, tmp_path):
    zero_the_middle(run / "model.safetensors")
    assert "is damaged" in refusal("train", *TINY, f"init='{run}'", f"out={tmp_path / 'next'}")


@pytest.mark.parametrize("damage", [zero_the_middle, cut_off])
def test_a_damaged_export_is_named(run, damage):
    damage(run / "model.onnx")
    assert f"{run / 'model.onnx'} is damaged" in refusal("evaluate", run / "model.onnx", "toy")


def contents_of(path):
    """What is read from a file, as tensors and as anything else."""
    if path.suffix == ".ckpt":
        checkpoint = read_checkpoint(RunFolder(path.parent))
        tensors = [checkpoint.pop(key) for key in ("weights", "state_dict")]
        tensors.append(checkpoint["optimizer_states"][0].pop("state"))
        return [*tensors, checkpoint["progress"].pop("best_weights")], checkpoint
    return ([], OnnxFile.read(path)) if path.suffix == ".onnx" else read_weights(path)


@pytest.mark.parametrize("name", ["last.ckpt", "model.safetensors", "model.onnx"])
@given(place=st.integers(0, 9999), length=st.sampled_from([1, 8, 512]), byte=st.integers(0, 255))
def test_damage_anywhere_is_refused_or_harmless(whole, tmp_path_factory, name, place, length, byte):
    contents = np.fromfile(whole / name, np.uint8)
    contents[place * len(contents) // 10000 :][:length] = byte
    contents.tofile(path := tmp_path_factory.mktemp("damaged") / name)
    try:
        tensors, rest = contents_of(path)
    except braidseg.UserError as error:
        assert str(path) in str(error)
        return
    expected_tensors, expected_rest = contents_of(whole / name)
    torch.testing.assert_close(tensors, expected_tensors, rtol=0, atol=0)
    assert rest == expected_rest


def test_an_export_may_pass_through_onnx_tools(run, tmp_path):
    path, expected = run / "model.onnx", labels(run / "model.onnx")
    onnx.save(onnx.load(path), tmp_path / "saved.onnx")
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load(path)), tmp_path / "inferred.onnx")
    annotated = onnx.load(path)
    annotated.metadata_props.add(key="author", value="someone")
    onnx.save(annotated, tmp_path / "annotated.onnx")
    for name in ("saved", "inferred", "annotated"):
        np.testing.assert_equal(labels(tmp_path / f"{name}.onnx"), expected)


def test_an_export_whose_scaling_was_optimised_away_is_not_called_damaged(run, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(run / "model.onnx", options)
    assert "as it was exported" in refusal("evaluate", tmp_path / "optimised.onnx", "toy")


def test_an_edit_that_looks_like_damage_opens_without_its_checksum(run):
    model = onnx.load(path := run / "model.onnx")
    model.graph.initializer[0].raw_data = bytes(len(model.graph.initializer[0].raw_data))
    onnx.save(model, path)
    assert "on purpose" in refusal("evaluate", path, "toy")
    (entry,) = (entry for entry in model.metadata_props if entry.key == "braidseg")
    entry.value = json.dumps({k: v for k, v in json.loads(entry.value).items() if k != "checksum"})
    onnx.save(model, path)
    cli("evaluate", path, "toy")
