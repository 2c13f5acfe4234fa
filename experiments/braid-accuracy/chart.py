"""Draws chart.png from results.csv."""

from pathlib import Path

import pandas
from matplotlib.figure import Figure

HERE = Path(__file__).parent
FAMILIES = {"braid networks": "#0072B2", "the papers' networks": "#D55E00", "peers": "#666666"}
PEERS = {"DeepLabV3Plus": "DeepLabV3+", "LrAspp": "LR-ASPP"}


def family(model: str) -> str:
    braid, papers, peers = FAMILIES
    return braid if model.startswith("braid") else peers if model in PEERS else papers


results = pandas.read_csv(HERE / "results.csv")
figure = Figure((7.5, 3.8), layout="constrained")
axes = figure.subplots()
for name, colour in FAMILIES.items():
    rows = results[results["model"].map(family) == name]
    axes.plot(rows["ms"], 100 * rows["miou"], "o", color=colour, label=name)
    for row in rows.itertuples():
        text, place = PEERS.get(row.model, row.model), (row.ms, 100 * row.miou)
        axes.annotate(text, place, (0, 7), textcoords="offset points", ha="center", color=colour)
for fps in (60, 30):
    axes.axvline(1000 / fps, color="grey", linestyle=":", linewidth=1)
    axes.annotate(f" {fps} FPS", (1000 / fps, 0.02), xycoords=("data", "axes fraction"), size=8)
axes.set(
    xscale="log",
    xlabel="Milliseconds from bytes to labels, 480x360, float32, two CPU cores",
    ylabel="CamVid test mIoU",
)
ticks = [10, 20, 50, 100, 200, 500]
axes.set_xticks(ticks, map(str, ticks))
axes.minorticks_off()
axes.margins(0.1, 0.18)
axes.spines[["top", "right"]].set_visible(False)
figure.legend(frameon=False, loc="outside upper center", ncols=3)
figure.savefig(HERE / "chart.png", dpi=110)
