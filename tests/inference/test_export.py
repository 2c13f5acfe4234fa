import json
import logging
import re
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from colour_chain import CHAIN, colour_chain
from PIL import Image
from safetensors.torch import load_file, save_file
from stand_in import colour_spec
from support import (
    SMALLER,
    TINY,
    cli,
    dataset,
    make_camvid,
    make_folders,
    make_voc,
    photo,
    python,
    refusal,
    save,
    train,
)

import braidseg
from braidseg.export import check as export_check
from braidseg.files import cache_dir
from braidseg.inference.convert import to_onnx
from braidseg.labels import LabelSet
from braidseg.media.images import read_rgb
from braidseg.models.weights import read_weights, save_weights
from braidseg.scaling import InputSize
from braidseg.spec import ModelSpec, read_spec


@pytest.fixture
def scene(toy):
    return read_rgb(toy / "test/images/test000.png")


def standalone(path, rgb):
    return onnxruntime.InferenceSession(path).run(["labels"], {"rgb": rgb[None]})[0][0]


@pytest.mark.parametrize("size", [(96, 128), (300, 533), (1100, 900), (40, 50)])
def test_another_program_gets_the_tools_mask_from_raw_bytes(toy_run, toy_export, scene, size):
    assert load_file(toy_run / "model.safetensors")["fusion.high_offsets.weight"].abs().max() > 1e-3
    rgb = np.array(Image.fromarray(scene).resize(size[::-1]))
    for backend in ("torch", "onnxruntime"):
        ours = braidseg.load(toy_run, backend=backend)(rgb)
        assert (standalone(toy_export, rgb) == ours).mean() > 0.997


def test_an_export_describes_itself(toy_export):
    model = onnx.load(toy_export)
    onnx.checker.check_model(model, full_check=True)
    described = json.loads({entry.key: entry.value for entry in model.metadata_props}["braidseg"])
    assert described["format_version"] == 2 and model.opset_import[0].version == 18
    assert (described["classes"][0], described["colours"][0]) == ("sky", [70, 130, 180])
    assert str(toy_export.parents[1]) not in str(model.metadata_props) + model.doc_string


def test_a_fixed_size_export(toy_run, tmp_path, scene):
    cli("export", toy_run, "--out", tmp_path / "fixed.onnx", "--size", "96x128")
    segmenter = braidseg.load(tmp_path / "fixed.onnx", backend="onnxruntime")
    assert (standalone(tmp_path / "fixed.onnx", scene) == segmenter(scene)).mean() > 0.9999
    assert segmenter(scene[:50]).shape == (50, 128)


def fixed_export(name, tmp_path):
    network = braidseg.create_model(name, 3, pretrained=False, **SMALLER.get(name, {}))
    spec = ModelSpec(name, {}, LabelSet.named("abc"), InputSize(72, 104, exact=True))
    (path := tmp_path / "fixed.onnx").write_bytes(to_onnx(network, spec).to_bytes(fixed=True))
    return path


@pytest.mark.parametrize("name", ["braid_n", "braid_m", "full"])
def test_a_fixed_size_holds_no_type_that_tensorrt_refuses(name, tmp_path):
    path = fixed_export(name, tmp_path)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    assert {out for node in graph.node for out in node.output} - types.keys() == {
        "labels",
        "logits",
    }
    assert not {onnx.TensorProto.UINT8, onnx.TensorProto.DOUBLE} & set(types.values())
    assert [node.op_type for node in graph.node if "rgb" in node.input] == ["Cast"]
    assert types[graph.node[-1].input[0]] == onnx.TensorProto.FLOAT
    assert braidseg.load(path)(photo(0)).shape == photo(0).shape[:2]


def test_core_ml_takes_braid_n_in_one_piece(tmp_path, caplog):
    from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model

    with caplog.at_level(logging.INFO):
        analyze_model(fixed_export("braid_n", tmp_path), False, logging.getLogger("checker"))
    assert re.search(r"\b1 partitions .* by the CoreML NeuralNetwork EP", caplog.text)
    # ML Programs lack ArgMax, which comes after the network and before one last cast or two.
    sizes = re.search(r"CoreML MLProgram EP.*\n.*Partition sizes: (.*)", caplog.text)[1]
    assert sum(json.loads(sizes)[1:]) <= 2


def test_a_fixed_size_says_what_it_costs(toy_run, tmp_path):
    said = cli("export", toy_run, "--out", tmp_path / "small.onnx", "--size", "64x80").out
    miou = json.loads((toy_run / "metrics.json").read_text())["val"]["miou"]
    assert f"mIoU {100 * miou:.2f} becomes" in said and "(-" in said


def test_int8_is_small_and_close(toy_run, toy_export, toy, tmp_path):
    said = cli("export", toy_run, "--out", tmp_path / "int8.onnx", "--int8")
    assert (tmp_path / "int8.onnx").stat().st_size < 0.4 * toy_export.stat().st_size
    exact, quantised = (
        cli("evaluate", path, toy, "--json").json for path in (toy_export, tmp_path / "int8.onnx")
    )
    assert quantised["precision"] == "int8" and quantised["miou"] > exact["miou"] - 0.01

    nodes = onnx.load(tmp_path / "int8.onnx").graph.node
    rounded = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    exact_convolutions = [
        node for node in nodes if node.op_type == "Conv" and not rounded.intersection(node.input)
    ]
    network = braidseg.load(toy_run, backend="torch").backend.model
    stems = [layer for layer in network.modules() if getattr(layer, "in_channels", 0) == 3]
    assert len(exact_convolutions) >= len(stems) > 0
    assert f"Kept {len(exact_convolutions)} of" in said.out


def test_a_wrong_export_is_not_written(toy_run, tmp_path, monkeypatch):
    from braidseg.export import conversion as export

    def scrambled(network, spec, convert=export.to_onnx):
        file = convert(network, spec)
        network.head[2].bias.data[0] += 100
        return file

    monkeypatch.setattr(export, "to_onnx", scrambled)
    assert "not written" in refusal("export", toy_run, "--out", tmp_path / "wrong.onnx")
    assert not list(tmp_path.iterdir())


def test_a_damaged_cache_is_not_used(toy_run, scene):
    expected = braidseg.load(toy_run, backend="onnxruntime")(scene)
    cached = list(cache_dir("onnx").iterdir())
    assert cached
    for path in cached:
        path.write_bytes(path.read_bytes()[:5000])
    np.testing.assert_equal(braidseg.load(toy_run, backend="onnxruntime")(scene), expected)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_weights_that_are_replaced_as_they_load_are_not_cached_as_the_old_ones(
    toy_run, scene, tmp_path, monkeypatch, backend
):
    weights, spec = read_weights(toy_run / "model.safetensors")
    old, new = (
        weights | {"head.2.bias": 1000 * torch.eye(len(spec.labels))[label]} for label in (0, 1)
    )
    path = tmp_path / "model.safetensors"
    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path / "cache"))
    save_weights(old, spec, path)
    with monkeypatch.context() as patch:  # the cache is asked between hashing and reading
        patch.setattr(
            "braidseg.inference.prepared.recall", lambda *_: save_weights(new, spec, path)
        )
        assert (braidseg.load(path, backend=backend)(scene) == 1).all()
    save_weights(old, spec, path)
    assert (braidseg.load(path, backend=backend)(scene) == 0).all()


def test_weights_that_name_a_function_run_nothing(toy_run, tmp_path):
    weights = toy_run / "model.safetensors"
    architecture = {"_target_": "os.system", "command": f"touch {tmp_path}/ran"}
    save_weights(
        {}, replace(read_spec(weights), architecture=architecture), tmp_path / "a.safetensors"
    )
    with pytest.raises(braidseg.UserError, match=r"os.system"):
        braidseg.load(tmp_path / "a.safetensors")
    assert not (tmp_path / "ran").exists()


def test_foreign_and_newer_files_are_refused(toy_run, tmp_path):
    save_file({}, tmp_path / "bare.safetensors")
    save_file({}, tmp_path / "newer.safetensors", {"braidseg": '{"format_version": 3}'})
    (tmp_path / "text.onnx").write_text("not a model")
    expected = {
        "bare.safetensors": "not describe",
        "newer.safetensors": "Upgrade",
        "text.onnx": "not a whole",
    }
    for name, message in expected.items():
        with pytest.raises(braidseg.UserError, match=message):
            braidseg.load(tmp_path / name)


def test_benchmark_takes_names_runs_and_exports(toy_run, toy_export, tmp_path):
    run = shutil.copytree(toy_run, tmp_path / "run")
    named, of_run, exported = cli(
        "benchmark", "baseline", run, toy_export, "--size", "64x64", "--json"
    ).json
    assert named["params"] == 3_358_627 and named["size"] == "64x64"
    assert (
        named["fps"] == pytest.approx(1000 / named["median_ms"])
        and named["p95_ms"] >= named["median_ms"]
    )
    assert exported["params"] == of_run["params"]
    assert exported["gmacs"] == pytest.approx(of_run["gmacs"], rel=0.01)
    assert json.loads((run / "benchmark.json").read_text())["fps"] == of_run["fps"]
    assert "Did you mean full" in refusal("benchmark", "ful")


def export_colours(folder, network, *words, status=0):
    for seed in range(10):
        rgb = photo(seed, (96, 128))
        save(rgb, folder / f"data/images/{seed}.png")
        save(rgb.argmax(2).astype(np.uint8), folder / f"data/masks/{seed}.png")
    (folder / "data/classes.txt").write_text("red\ngreen\nblue")
    spec = replace(colour_spec(), architecture={"_target_": "colour_chain.ColourChain"})
    save_weights(network.state_dict(), spec, weights := folder / "chain.safetensors")
    options = ["--out", folder / "chain.onnx", "--data", folder / "data", "--trust-code"]
    return cli("export", weights, *options, *words, status=status)


def test_int8_that_passes_as_it_is_searches_nothing(tmp_path):
    said = export_colours(tmp_path, colour_chain(), "--int8")
    assert "sensitive" not in said.err and f"Kept 1 of {CHAIN} layers" in said.out


@pytest.mark.parametrize("loud", [2, 9])
def test_int8_keeps_a_sensitive_layer_in_floating_point(tmp_path, loud):
    said = export_colours(tmp_path, colour_chain([loud]), "--int8")
    assert "In plain int8" in said.err
    assert 1 < int(re.search(rf"Kept (\d+) of {CHAIN} layers", said.out)[1]) <= 3
    exact, mixed = (
        cli("evaluate", tmp_path / name, tmp_path / "data", "--json", "--trust-code").json
        for name in ("chain.safetensors", "chain.onnx")
    )
    assert mixed["precision"] == "int8" and exact["miou"] - mixed["miou"] < 0.01
    assert all(exact["iou"][name] - iou < 0.05 for name, iou in mixed["iou"].items())
    onnx.checker.check_model(tmp_path / "chain.onnx", full_check=True)


def test_int8_is_refused_if_every_layer_is_sensitive(tmp_path):
    network = colour_chain(range(CHAIN))
    assert "without --int8" in export_colours(tmp_path, network, "--int8", status=1).err
    assert not (tmp_path / "chain.onnx").exists()


@pytest.mark.parametrize(("stripe", "passes"), [(0.0005, True), (0.005, False)])
def test_one_class_may_not_pay_for_int8_unless_it_is_tiny(tmp_path, stripe, passes):
    """Among many classes, the mean hides what one loses."""
    truth = np.tile(np.arange(1, 41, dtype=np.uint8).repeat(50), (40, 1))
    truth[:, : round(stripe * truth.shape[1])] = 0
    worse = truth.copy()
    worse[:4][truth[:4] == 0] = 1
    data = dataset(make_folders(tmp_path, [truth] * 2), classes=[f"c{n}" for n in range(41)])
    run, exported = mock.Mock(return_value=truth), mock.Mock(return_value=worse)
    exported.backend.precision = "int8"
    with (
        mock.patch.object(export_check, "from_onnx", return_value=exported),
        mock.patch.object(export_check.Checker, "_standalone_agreement", return_value=1),
    ):
        check = export_check.Checker(run, data, data.labelled("all"), None).check(mock.Mock())
    assert check.run_miou - check.export_miou < 0.01
    assert (not check.faults) == passes


def test_a_model_that_predicts_one_class_is_called_that(tmp_path):
    network = colour_chain()
    assert "of pixels agree" in export_colours(tmp_path, network).out
    network[-1].bias.data[1] += 1000
    said = export_colours(tmp_path, network).out
    assert "one class, green, everywhere" in said and "agree" not in said


@pytest.mark.parametrize(("name", "make"), [("camvid", make_camvid), ("voc", make_voc)])
def test_a_downloaded_dataset_is_found(tmp_path, monkeypatch, name, make):
    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path / "cache"))
    make(cache_dir("datasets") / name)
    run = train(tmp_path / "runs", *TINY, f"data={name}")
    assert "Wrote" in cli("export", run, "--out", tmp_path / "a.onnx", "--trust-code").out


def test_a_signal_is_survived_whichever_segmenter_is_freed_first(toy_export):
    code = f"""
import signal, braidseg
first, second = (braidseg.load({str(toy_export)!r}, backend="openvino") for _ in range(2))
del first, second
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
signal.raise_signal(signal.SIGTERM)
"""
    assert python("-c", code).out == "handled\n"
