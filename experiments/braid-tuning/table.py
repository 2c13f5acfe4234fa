"""Writes results.csv from the runs, and prints the README's table: python table.py RUNS..."""

import sys
from pathlib import Path

import pandas

from braidseg.run_folder import RunFolder

SETS = {"held": "CamVid", "facades": "Facades", "aerial": "Aerial", "cracks": "Cracks"}
RESULTS = Path(__file__).with_name("results.csv")


def row_of(run: RunFolder, reference: RunFolder) -> dict[str, object]:
    config, usual = run.config(), reference.config()["recipe"]
    changed = [f"recipe.{key}={v}" for key, v in config["recipe"].items() if v != usual[key]]
    val = run.metrics()["val"]
    return {
        "change": " ".join(changed),
        "seed": config["seed"],
        "data": Path(config["data"]["root"]).name,
        "score": round(100 * val["iou"].get("crack", val["miou"]), 2),
    }


def collect(folders: list[str]) -> None:
    """Each folder has one dataset's runs, of which the oldest is the reference."""
    rows = []
    for folder in folders:
        runs = [RunFolder(path.parent) for path in Path(folder).glob("*/run.json")]
        runs.sort(key=lambda run: run.info()["started"])
        rows += [row_of(run, runs[0]) for run in runs]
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
