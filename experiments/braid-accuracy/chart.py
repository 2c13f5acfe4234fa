"""Draws chart.png from the committed results, and prints the README's table."""

from pathlib import Path

import pandas

from braidseg.analysis.charts import name_points, new_figure

HERE = Path(__file__).parent
OURS, PEERS = "#0072B2", "#666666"
NAMES = {"DeepLabV3Plus": "DeepLabV3+", "LrAspp": "LR-ASPP"}
CURVES = {"braid_l": OURS, "braid_n": "#56B4E9", "DeepLabV3+": PEERS}
USES = {
    "braid_n": "Phones, browsers and small devices",
    "braid_m": "Video on a CPU",
    "braid_l": "Few labels, photos, or a GPU",
}


def read(name: str) -> pandas.DataFrame:
    return pandas.read_csv(HERE / name).replace({"model": NAMES}).eval("points = 100 * miou")


def means() -> pandas.DataFrame:
    return read("results.csv").groupby("model")[["points", "minutes", "ms"]].mean()


def table() -> str:
    lines = ["| `model=` | For | CamVid test mIoU | Training | A photo |", "|---|---|---|---|---|"]
    for row in means().loc[[*USES]].itertuples():
        figures = f"{row.points:.1f} | {row.minutes:.1f} min | {row.ms:.0f} ms"
        lines.append(f"| `{row.Index}` | {USES[row.Index]} | {figures} |")
    return "\n".join(lines)


def draw() -> None:
    figure, ((speed, labels),) = new_figure(1, 2, (10, 3.9))
    points = {}
    for row in means().itertuples():
        colour = OURS if row.Index.startswith("braid") else PEERS
        speed.plot(row.ms, row.points, "o", color=colour)
        points[f"{row.Index}, {row.minutes:.1f} min"] = row.ms, row.points, colour
    speed.set(xscale="log", xlabel="Milliseconds for a photo, on two CPU cores")
    speed.set_xticks(ticks := [3, 10, 30, 100, 300], map(str, ticks))
    speed.margins(x=0.1)
    name_points(speed, points)

    every = pandas.concat([read("labels.csv"), read("results.csv")]).sort_values("images")
    for model, colour in CURVES.items():
        rows = every[every["model"] == model]
        labels.plot(rows["images"], rows["points"], "o-", color=colour, label=model)
    labels.set(xscale="log", xlabel="Labelled frames")
    labels.set_xticks(counts := every["images"].unique(), map(str, counts))
    labels.legend(frameon=False, loc="lower right")
    for axes in (speed, labels):
        axes.set_ylabel("CamVid test mIoU")
        axes.minorticks_off()
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(HERE / "chart.png", dpi=100)


if __name__ == "__main__":
    draw()
    print(table())
