"""The tables as CSV, Markdown and LaTeX. Names that users chose stay text in each."""

import csv
import io
import re
from statistics import stdev
from typing import Any

from braidseg.analysis import tables
from braidseg.analysis.comparison import Comparison, Group, Study
from braidseg.files import spreadsheet_text

LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",  # after a line break, a bare bracket or star would be its argument
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
}


def to_csv(comparison: Comparison) -> str:
    """One row for each group, with scores as unrounded fractions."""
    rows = [_record(study, group) for study in comparison.studies for group in study.groups]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {k: spreadsheet_text(v) if isinstance(v, str) else v for k, v in row.items()}
        )
    return text.getvalue()


def _record(study: Study, group: Group) -> dict[str, Any]:
    gap = group.difference
    bounds = (gap.mean - gap.margin, gap.mean + gap.margin) if gap and gap.margin else (None, None)
    return {
        "model": group.label,
        "data": study.title,
        "split": study.split,
        "seeds": len(group.runs),
        "miou": group.mean("miou"),
        "miou_std": stdev(group.mious) if len(group.runs) > 1 else None,
        "against": group.reference and group.reference.label,
        "difference": gap and gap.mean,
        "interval_low": bounds[0],
        "interval_high": bounds[1],
        "verdict": gap.verdict if gap else "reference",
        "boundary_miou": group.mean("boundary_miou"),
        **{key: group.speed.get(key) for key in ("fps", "params", "gmacs")},
        "timed_at": group.speed.get("how"),
        **{f"iou/{name}": group.mean("iou", name) for name in study.classes},
    }


def _markdown_text(text: str) -> str:
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_markdown(comparison: Comparison) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(_markdown_text, cells)) + " |"

    def bullets(items: list[str]) -> str:
        return "\n".join(f"- {_markdown_text(item)}" for item in items)

    blocks = []
    for study in comparison.studies:
        blocks.append(f"## {_markdown_text(study.title)}")
        for header, rows in (tables.summary(study), tables.per_class(study)):
            rule = "|---|" + "--:|" * (len(header) - 1)
            blocks.append("\n".join([line(header), rule, *map(line, rows)]))
        blocks.append(bullets(tables.notes(study)))
    if comparison.left_out:
        blocks += [
            "## Not in the table",
            bullets([": ".join(pair) for pair in comparison.left_out]),
        ]
    return "\n\n".join(blocks) + "\n"


def _latex_text(text: str) -> str:
    escaped = "".join(LATEX.get(character, character) for character in text)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)


def to_latex(comparison: Comparison) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(map(_latex_text, cells)) + r" \\"

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for study in comparison.studies:
        captions = [
            " ".join([f"{study.title}.", *tables.notes(study)]),
            f"Per-class IoU: {study.title}.",
        ]
        for caption, (header, rows) in zip(
            captions, (tables.summary(study), tables.per_class(study)), strict=True
        ):
            lines += [
                r"\begin{table*}",
                r"\centering",
                rf"\caption{{{_latex_text(caption)}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
                r"\toprule",
                line(header),
                r"\midrule",
                *map(line, rows),
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{table*}",
            ]
    return "\n".join(lines) + "\n"
