"""Writes results.csv from the runs, and prints the README's table: python table.py [RUN...]"""

import sys
from pathlib import Path

import pandas
import yaml

from braidseg.run_folder import RunFolder

SETS = {"held": "CamVid", "facades": "Facades", "aerial": "Aerial", "cracks": "Cracks"}
RESULTS = Path(__file__).with_name("results.csv")
FAST = Path(__file__).parents[2] / "conf/recipe/fast.yaml"
REFERENCE = {"windows": 1, "frozen_levels": 2}


def row_of(run: RunFolder) -> dict[str, object]:
    config = run.config()
    usual = yaml.safe_load(FAST.read_text()) | REFERENCE
    changed = [
        f"recipe.{key}={value}"
        for key, value in config["recipe"].items()
        if usual[key] not in (None, value)
    ]
    val = run.metrics()["val"]
    return {
        "change": " ".join(changed),
        "seed": config["seed"],
        "data": Path(config["data"]["root"]).name,
        "score": round(100 * val["iou"].get("crack", val["miou"]), 2),
    }


def collect(folders: list[str]) -> None:
    rows = [row_of(RunFolder(Path(folder))) for folder in folders]
    pandas.DataFrame(rows).to_csv(RESULTS, index=False)


def table() -> str:
    rows = pandas.read_csv(RESULTS, keep_default_na=False)
    scores = rows.pivot_table("score", "change", "data")[[*SETS]]
    gains = (scores - scores.loc[""]).drop("")
    gains["mean"] = gains.mean(axis=1)
    lines = [["Change", *SETS.values(), "Mean"], ["---"] * (len(SETS) + 2)]
    lines += [["None", *(f"{v:.1f}" for v in [*scores.loc[""], scores.loc[""].mean()])]]
    for change, row in gains.sort_values("mean", ascending=False).iterrows():
        lines.append([f"`{change}`", *(f"{gain:+z.1f}" for gain in row)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    if sys.argv[1:]:
        collect(sys.argv[1:])
    print(table())
