"""Prints the README's table, from the records in runs/: python table.py"""

from pathlib import Path

from braidseg.analysis import compare, load_runs, tables

RECORDS = Path(__file__).with_name("runs")


def summary(split: str) -> list[list[str]]:
    (study,) = compare(load_runs([RECORDS]), split).studies
    return tables.summary(study).rows


def table() -> str:
    header = ["Model", "Seeds", "Val mIoU", "Test mIoU", "Test against `baseline`", "Verdict"]
    val = {model: miou for model, _, miou, *_ in summary("val")}
    rows = [
        [f"`{model}`", seeds, val[model], miou, difference, verdict]
        for model, seeds, miou, difference, verdict, *_ in summary("test")
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    print(table())
