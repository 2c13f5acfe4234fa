"""The papers' experiments, for a few steps, on miniature trees in the real layouts."""

import pytest
from support import cli, info, make_camvid, make_cityscapes, make_voc, refusal, runs_in, train

SHORT = ["recipe.steps=2", "recipe.batch_size=2"]
ABLATION = ["baseline", "full", "plus_aafm", "plus_aux", "plus_cgm"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "make", "models", "recipe"),
    [
        ("multipath_cityscapes", make_cityscapes, ABLATION, "multipath"),
        ("multipath_camvid", make_camvid, ["baseline", "full"], "multipath_camvid"),
        ("aspp_cityscapes", make_cityscapes, ["aspp_resnet"], "aspp"),
        ("aspp_voc", make_voc, ["aspp_resnet"], "aspp"),
    ],
)
def test_the_experiments_run(tmp_path, experiment, make, models, recipe):
    smaller = ["recipe.crop=[64,64]", "backbone=resnet18", "pretrained=false"]
    root, out = make(tmp_path / "data"), tmp_path / "runs"
    cli("train", f"experiment={experiment}", f"data.root={root}", f"out={out}", *SHORT, *smaller)
    seen = [[info(run)[key] for key in ("name", "recipe", "state")] for run in runs_in(out)]
    assert seen == [[model, recipe, "finished"] for model in models]


def test_the_camvid_experiment_does_not_take_the_half_size_download(tmp_path):
    assert "data.root" in refusal("train", "experiment=multipath_camvid", f"out={tmp_path}")


@pytest.mark.parametrize("recipe", ["multipath", "bisenetv2", "multipath_camvid", "aspp"])
def test_the_recipes_run_at_their_own_crops(tmp_path, small, recipe):
    run = train(tmp_path / "runs", "model._target_=tiny.Tiny", f"recipe={recipe}", *small, *SHORT)
    assert (info(run)["state"], info(run)["recipe"]) == ("finished", recipe)
