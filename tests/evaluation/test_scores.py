import json
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage
from support import (
    TINY,
    blocks,
    cli,
    make_cityscapes,
    make_folders,
    make_voc,
    real_data,
    refusal,
    save,
    train,
)

from braidseg.evaluation.objects import ObjectScores
from braidseg.evaluation.scores import BoundaryIoU, Confusion, summarise
from braidseg.labels import LabelSet

MASKS = arrays(np.uint8, (12, 15), elements=st.sampled_from([0, 1, 2]))


def scores(truth, prediction):
    counts = Confusion(3).add(np.uint8(truth), np.uint8(prediction))
    return summarise(counts, LabelSet.named("abc"))


def test_an_absent_class_is_left_out_of_the_mean():
    result = scores([0, 1, 0, 0], [0, 1, 0, 1])
    assert result["iou"] == {"a": 2 / 3, "b": 1 / 2, "c": None}
    assert result["miou"] == pytest.approx(0.5833, abs=1e-4)
    assert result["confusion"] == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]


def test_ignored_truth_does_not_count_but_an_unlabelled_prediction_does():
    assert scores([0, 1, 2, 0, 255], [0, 1, 2, 0, 1])["miou"] == 1
    assert scores([0, 0], [0, 255])["miou"] == 0.5


def test_counts_stay_exact_past_32_bits():
    confusion = Confusion(2)
    confusion.metric.confmat[0, 0] = 2**31 - 1
    confusion.add(np.zeros(3, np.uint8), np.zeros(3, np.uint8))
    assert confusion.counts[0, 0] == 2**31 + 2


def test_deterministic_mode_does_not_blow_up_memory():
    pixels = np.zeros(4_000_000, np.uint8)  # one-hot against 255 x 255 bins would take 260 GB
    torch.use_deterministic_algorithms(True)
    try:
        assert Confusion(254).add(pixels, pixels)[0, 0] == len(pixels)
        assert torch.are_deterministic_algorithms_enabled()
    finally:
        torch.use_deterministic_algorithms(False)


@given(MASKS, MASKS)
def test_iou_is_intersection_over_union(truth, prediction):
    for class_id, iou in enumerate(scores(truth, prediction)["iou"].values()):
        true, predicted = truth == class_id, prediction == class_id
        union = (true | predicted).sum()
        assert iou == ((true & predicted).sum() / union if union else None)


@given(MASKS, MASKS, st.integers(1, 3))
def test_boundary_iou_follows_its_definition(truth, prediction, depth):
    def band(mask):
        return mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)), depth)

    metric = BoundaryIoU(3, depth / np.hypot(12, 15))
    metric.add(truth, prediction)
    for class_id, iou in enumerate(metric.compute()):
        true, predicted = band(truth == class_id), band(prediction == class_id)
        union = (true | predicted).sum()
        np.testing.assert_equal(iou, (true & predicted).sum() / union if union else np.nan)


def test_objects_fall_in_their_bins():
    truth = np.zeros((200, 200), np.uint8)
    truth[10:16, 10:16], truth[100:102, :] = 1, 2
    prediction = truth.copy()
    prediction[10:13, 10:16], prediction[100:102, :150] = 0, 0
    metric = ObjectScores(3)
    metric.add(truth, prediction)
    result = metric.compute()
    assert (result["by_size"]["small"], result["by_size"]["medium"]) == (0.5, 0.25)
    assert result["by_elongation"]["long"] == 0.25


@pytest.mark.parametrize("as_label_ids", [False, True])
def test_score_equals_the_cityscapes_evaluator(tmp_path, monkeypatch, as_label_ids):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official
    from cityscapesscripts.helpers.labels import labels

    root = real_data("cityscapes")
    truths = sorted(root.glob("gtFine/train/*/*_labelIds.png"))
    train_ids = np.uint8([label.trainId for label in labels if label.id >= 0])
    predictions = []
    for truth in truths:
        shifted = np.roll(np.array(Image.open(truth)), (9, 31), (0, 1))
        name = truth.name.replace("gtFine_labelIds", "leftImg8bit")
        predictions.append(str(save(shifted, tmp_path / "official" / name)))
        save(shifted if as_label_ids else train_ids[shifted], tmp_path / "ours" / name)
    monkeypatch.setattr(np, "in1d", lambda a, b, **k: np.isin(a, b, **k).ravel(), raising=False)
    for key, value in {
        "evalInstLevelScore": False,
        "quiet": True,
        "exportFile": str(tmp_path / "r.json"),
    }.items():
        monkeypatch.setattr(official.args, key, value)
    theirs = official.evaluateImgLists(predictions, list(map(str, truths)), official.args)

    ours = cli("score", tmp_path / "ours", root, "--split", "train", "--json").json
    assert ours["miou"] == pytest.approx(theirs["averageScoreClasses"], abs=1e-9)
    for name, iou in ours["iou"].items():
        assert (np.nan if iou is None else iou) == pytest.approx(
            theirs["classScores"][name], abs=1e-9, nan_ok=True
        )


def test_evaluate_score_and_training_agree(toy_run, toy, tmp_path):
    evaluated = cli("evaluate", toy_run, toy, "--json").json
    assert (
        evaluated["confusion"]
        == json.loads((toy_run / "metrics.json").read_text())["val"]["confusion"]
    )
    assert evaluated["miou"] > 0.3
    cli("predict", toy_run, toy / "val/images", "--out", tmp_path)
    scored = cli("score", tmp_path / "masks", "toy", "--json").json
    assert scored["miou"] == pytest.approx(evaluated["miou"], abs=0.01)
    (tmp_path / "masks/val003.png").unlink()
    assert "val003.png" in refusal("score", tmp_path / "masks", toy)


def test_flip_scales_and_corruptions(toy_run, toy_export, toy):
    damaged = cli("evaluate", toy_export, toy, "--robustness", "--json").json
    assert damaged["robustness"].keys() == {"noise", "blur", "jpeg", "low_light"}
    mild, _, severe = damaged["robustness"]["low_light"]
    assert severe < mild < damaged["miou"]
    averaged = cli("evaluate", toy_export, toy, "--flip", "--scales", "1,1.25", "--json").json
    assert averaged["miou"] != damaged["miou"] and averaged["miou"] > damaged["miou"] - 0.03
    assert "--flip" in refusal("evaluate", toy_run, toy, "--flip", "--save")


def test_cityscapes_test_split_gets_a_submission(tmp_path):
    root = make_cityscapes(tmp_path / "data")
    run = train(tmp_path / "runs", *TINY, "data=cityscapes", f"data.root={root}")
    command = ["evaluate", run, root, "--split", "test", "--trust-code"]
    assert "no public labels" in (message := refusal(*command)) and "--submission" in message
    cli(*command, "--submission", tmp_path / "city.zip")
    with zipfile.ZipFile(tmp_path / "city.zip") as archive:
        assert archive.namelist() == ["town_000002_000000.png", "town_000002_000001.png"]
        mask = np.array(Image.open(archive.open(archive.namelist()[0])))
    assert mask.shape == (32, 64) and mask.min() >= 7


def test_voc_submission(tmp_path):
    root = make_voc(tmp_path / "data")
    run = train(tmp_path / "runs", *TINY, "data=voc", f"data.root={root}")
    cli(
        "evaluate",
        run,
        root,
        "--split",
        "test",
        "--trust-code",
        "--submission",
        tmp_path / "voc.tgz",
    )
    with tarfile.open(tmp_path / "voc.tgz", "r:gz") as archive:
        assert archive.getnames() == ["results/VOC2012/Segmentation/comp6_test_cls/d.png"]


def test_a_run_keeps_its_split_and_value_mapping(tmp_path):
    root = make_folders(tmp_path / "set", [blocks((0, 3, 255))] * 10)
    mapping = ["data.classes={ground:0,crack:255}", "data.ignore=[3]", "data.split_seed=4"]
    run = train(tmp_path / "runs", *TINY, "data=custom", f"data.root={root}", *mapping)
    make_folders(root, [blocks((0, 255))] * 10, first=10)
    evaluated = cli("evaluate", run, root, "--json", "--trust-code").json
    assert (
        evaluated["confusion"] == json.loads((run / "metrics.json").read_text())["val"]["confusion"]
    )
    fresh = make_folders(tmp_path / "fresh", [blocks((0, 255))] * 4, first=50)
    assert cli("evaluate", run, fresh, "--json", "--trust-code").json["images"] == 4
    assert "not the data" in refusal("evaluate", run, fresh, "--save", "--trust-code")


def test_classes_are_matched_by_name(tmp_path):
    roots = [
        make_folders(tmp_path / n, [m] * 5) for n, m in (("one", blocks()), ("two", 1 - blocks()))
    ]
    (roots[0] / "classes.txt").write_text("cat\ndog")
    (roots[1] / "classes.txt").write_text("Dog\ncat")
    run = train(tmp_path / "runs", *TINY, "data=custom", f"data.root={roots[0]}")
    one, two = (cli("evaluate", run, root, "--json", "--trust-code").json for root in roots)
    assert one["confusion"] == two["confusion"]
    (roots[1] / "classes.txt").write_text("fox\ncat")
    assert "Only in the data: fox" in refusal("evaluate", run, roots[1], "--trust-code")


def test_a_new_folder_is_scored_on_all_that_the_run_did_not_train_on(tmp_path, small):
    run = train(tmp_path / "runs", *TINY, *small)
    other = make_folders(tmp_path / "other", [blocks()] * 12)  # five of them are the run's
    trained_on = len(json.loads((run / "split.json").read_text())["train"])
    words = ["evaluate", run, other, "--json", "--trust-code"]
    assert cli(*words).json["images"] == 12 - trained_on
    assert cli(*words, "--split", "all").json["images"] == 12
    assert "--split all" in cli("score", other / "masks", other).err
