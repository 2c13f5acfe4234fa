import os
from pathlib import Path

import pytest
from hypothesis import settings

import braidseg  # noqa: F401  (switches off calls home before a test imports a library)

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRAIDSEG_CACHE", str(home / "cache"))
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("WANDB_MODE", "offline")
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(home / "wandb"))
        yield


@pytest.fixture(scope="session")
def toy():
    from braidseg.data.sources import default_root

    return default_root("toy")


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory):
    """A real network that has learnt something, and whose alignment offsets are not zero."""
    from support import train

    recipe = [
        "recipe.steps=60",
        "recipe.val_every=30",
        "recipe.crop=[64,64]",
        "recipe.batch_size=4",
        "trainer.precision=32",
    ]
    return train(
        tmp_path_factory.mktemp("toy_run"), "model=plus_aafm", "model.head_width=32", *recipe
    )


@pytest.fixture(scope="session")
def toy_export(toy_run, tmp_path_factory):
    from support import cli

    path = tmp_path_factory.mktemp("export") / "toy.onnx"
    assert "of pixels agree" in cli("export", toy_run, "--out", path).out
    return path


@pytest.fixture
def small(tmp_path):
    """Overrides for five labelled images."""
    from support import blocks, make_folders

    return ["data=custom", f"data.root={make_folders(tmp_path / 'small', [blocks()] * 5)}"]
