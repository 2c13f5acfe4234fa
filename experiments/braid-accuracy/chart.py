"""Draws chart.png from results.csv and the ablation's results."""

from pathlib import Path

import pandas
from matplotlib.figure import Figure

HERE = Path(__file__).parent
FAMILIES = {
    "braid networks": "#0072B2",
    "peers": "#666666",
    "the papers' networks": "#D55E00",
}
PEERS = ("DeepLabV3Plus", "LrAspp")
# The pretrained networks, with the training times of the README's table.
PRETRAINED = {
    "braid_n": "braid_n, 12 min",
    "braid_s": "braid_s, 30 min with its teacher",
    "braid_teacher": "braid_s on a ViT, 8 min",
    "DeepLabV3Plus": "DeepLabV3+, 9 min",
    "LrAspp": "LR-ASPP, 4 min",
    "aspp_resnet": "aspp_resnet, 8 min",
}
ABOVE = (0, 9)
# In points, for labels that would collide.
OFFSETS = {
    "baseline": (-42, 0),
    "plus_cgm": (-42, 16),
    "plus_aafm": (30, -17),
    "literal_aafm": (44, -3),
    "plus_aux": (-8, 16),
    "full": (38, -3),
    "full, 10 min": (62, -3),
}


def family(model: str) -> str:
    braid, peers, papers = FAMILIES
    return braid if model.startswith("braid") else peers if model in PEERS else papers


ablation = pandas.read_csv(HERE.parent / "camvid-ablation/results.csv")
results = pandas.read_csv(HERE / "results.csv").replace({"full": "full, 10 min"})
means = pandas.concat([results, ablation]).groupby("model")[["ms", "miou"]].mean().reset_index()
figure = Figure((7.5, 4.2), layout="constrained")
axes = figure.subplots()
for name, colour in FAMILIES.items():
    rows = means[means["model"].map(family) == name]
    axes.plot(rows["ms"], 100 * rows["miou"], "o", color=colour, label=name)
    random_start = rows[~rows["model"].isin(PRETRAINED)]
    axes.plot(random_start["ms"], 100 * random_start["miou"], "o", color="white", markersize=3.5)
    for row in rows.itertuples():
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.5}
        axes.annotate(
            PRETRAINED.get(row.model, row.model),
            (row.ms, 100 * row.miou),
            OFFSETS.get(row.model, ABOVE),
            textcoords="offset points",
            ha="center",
            color=colour,
            arrowprops=leader if row.model in OFFSETS else None,
        )
for fps in (60, 30):
    axes.axvline(1000 / fps, color="grey", linestyle=":", linewidth=1)
    axes.annotate(f" {fps} FPS", (1000 / fps, 0.96), xycoords=("data", "axes fraction"), size=8)
axes.set(
    xscale="log",
    xlabel="Milliseconds from bytes to labels, 480x360, bf16, two CPU cores",
    ylabel="CamVid test mIoU",
)
ticks = [5, 10, 20, 50, 100]
axes.set_xticks(ticks, map(str, ticks))
axes.minorticks_off()
axes.margins(0.16, 0.12)
axes.text(
    0.01,
    0.02,
    "Hollow: not pretrained, and 3 to 5 min unless said",
    transform=axes.transAxes,
    size=8,
)
axes.spines[["top", "right"]].set_visible(False)
figure.legend(frameon=False, loc="outside upper center", ncols=3)
figure.savefig(HERE / "chart.png", dpi=110)
