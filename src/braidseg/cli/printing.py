"""Results as text on stdout."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from braidseg.errors import say, shortlist

if TYPE_CHECKING:  # `benchmark` prints too, and braidseg-runtime lacks what analysis imports
    from braidseg.analysis.comparison import Comparison


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, title in enumerate(header):
        grid.add_column(Text(title), justify="right" if index else "left")
    for row in rows:
        grid.add_row(*map(Text, row))
    Console(width=10_000).print(grid)  # a wrapped line is better than a cut number
    print()


def scores(metrics: dict[str, Any], as_json: bool) -> None:
    from braidseg.analysis.tables import percent

    if as_json:
        print(json.dumps(metrics))
        return
    rows = [
        [n, percent(iou), percent(metrics["boundary_iou"][n])] for n, iou in metrics["iou"].items()
    ]
    table(["Class", "IoU", "Boundary IoU"], rows)
    if damaged := metrics.get("robustness"):
        rows = [[kind.replace("_", " "), *map(percent, values)] for kind, values in damaged.items()]
        table(["mIoU under", "Mild", "Moderate", "Severe"], rows)
    print(
        f"mIoU {percent(metrics['miou'], 2)}, "
        f"Boundary mIoU {percent(metrics['boundary_miou'], 2)}, "
        f"pixel accuracy {percent(metrics['pixel_accuracy'], 2)} "
        f"({metrics['images']} {metrics['split']} images)"
    )


def speeds(results: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(results))
        return
    header = [
        "Model",
        "Backend",
        "Precision",
        "Size",
        "Threads",
        "Median ms",
        "p95 ms",
        "FPS",
        "60 FPS",
    ]
    rows = [
        [
            result["model"] + (f" ({result['backbone']})" if result["backbone"] else ""),
            *(str(result[key]) for key in ("backend", "precision", "size", "threads")),
            *(f"{result[key]:.1f}" for key in ("median_ms", "p95_ms", "fps")),
            "holds" if result["holds_60_fps"] else "no",
            "/".join(
                f"{ms / sum(result['stage_ms'].values()):.0%}" for ms in result["stage_ms"].values()
            ),
            f"{result['params']:,}",
            f"{result['gmacs']:.2f}",
        ]
        for result in results
    ]
    table([*header, "Scale/network/labels", "Parameters", "GMACs"], rows)
    hardware = shortlist({result["hardware"] for result in results})
    print(f"From RGB bytes to a full-size label map, on {hardware}.")
    for result in results:
        if video := result.get("video"):
            print(
                f"On video, where its slow strand lags, {result['model']} takes "
                f"{video['mean_ms']:.1f} ms a frame on average; p95 is {video['p95_ms']:.1f}."
            )


def dataset(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary))
        return
    if splits := summary["splits"]:
        print(summary["description"], end="\n\n")
        rows = [[name] for name in summary["classes"]]
        labelled = {name: split for name, split in splits.items() if any(split["pixels"])}
        for split in labelled.values():
            for row, pixels, images in zip(
                rows, split["pixels"], split["images_with"], strict=True
            ):
                row += [f"{pixels:,} ({pixels / max(1, sum(split['pixels'])):.1%})", str(images)]
        table(
            ["Class", *(f"{name} {unit}" for name in labelled for unit in ("pixels", "images"))],
            rows,
        )
        for name, split in splits.items():
            sizes = (f"{size} ({count})" for size, count in split["sizes"].items())
            print(f"{name} sizes, height x width: {shortlist(sizes, 3)}")
        if summary["contact_sheet"]:
            print(f"Look at the labels: {summary['contact_sheet']}")
    for problem in summary["problems"]:
        say(f"{problem['severity'].capitalize()}: {problem['message']}")
    if not summary["problems"]:
        print("No problems.")


def comparison(result: "Comparison") -> None:
    from braidseg.analysis import tables

    for study in result.studies:
        print(study.title, end="\n\n")
        table(*tables.summary(study))
        table(*tables.per_class(study))
        print("\n".join(tables.notes(study)), end="\n\n")
    if result.left_out:
        print("Not in the table:")
        for name, reason in result.left_out:
            print(f"  {name}: {reason}")
