"""Prints the README's table, from the records in runs/: python table.py"""

from pathlib import Path

from braidseg.analysis import compare, load_runs, tables

RECORDS = Path(__file__).with_name("runs")
HEADER = [
    *("Model", "Seeds", "Of them in float32", "Val mIoU", "Test mIoU"),
    *("Test against `baseline`", "Verdict"),
]


def table() -> str:
    runs = load_runs([RECORDS])
    (on_val,), (on_test,) = (compare(runs, split).studies for split in ("val", "test"))
    val = {model: miou for model, _, miou, *_ in tables.summary(on_val).rows}
    in_float32 = {
        group.label: str(sum(run.precision == "32-true" for run in group.runs))
        for group in on_test.groups
    }
    rows = [
        [f"`{model}`", seeds, in_float32[model], val[model], miou, difference, verdict]
        for model, seeds, miou, difference, verdict, *_ in tables.summary(on_test).rows
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [HEADER, ["---"] * len(HEADER), *rows])


if __name__ == "__main__":
    print(table())
