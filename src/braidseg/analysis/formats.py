"""The tables as CSV, Markdown and LaTeX. Names that users chose stay text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from statistics import stdev
from typing import Any

from braidseg.analysis import tables
from braidseg.analysis.comparison import Comparison, Group, Study
from braidseg.files import spreadsheet_text

LONG = 40  # characters
LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{
        sign: rf"$\{name}$" for sign, name in zip("≥≤≈→", ("ge", "le", "approx", "to"), strict=True)
    },
    "†": r"$^\dagger$",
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
    bounds = (gap and gap.interval) or (None, None)
    timings = group.speed.get("each_fps", [])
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
        "fps_std": stdev(timings) if timings[1:] else None,
        "timed_at": group.speed.get("how"),
        **{f"iou/{name}": group.mean("iou", name) for name in study.classes},
    }


def _cells(table: tables.Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The header and then the rows, with each best value put into `bold`."""
    best = tables.best_cells(table)
    return [
        [
            bold % escape(cell) if (row, column) in best else escape(cell)
            for column, cell in enumerate(cells)
        ]
        for row, cells in enumerate([table.header, *table.rows], -1)
    ]


def _markdown_text(text: str) -> str:
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_markdown(comparison: Comparison) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    def bullets(items: list[str]) -> str:
        return "\n".join(f"- {_markdown_text(item)}" for item in items)

    blocks = []
    for study in comparison.studies:
        blocks.append(f"## {_markdown_text(study.title)}")
        for table in (tables.summary(study), tables.per_class(study)):
            header, *rows = _cells(table, _markdown_text, "**%s**")
            rule = "|---|" + "--:|" * (len(header) - 1)
            blocks.append("\n".join([line(header), rule, *map(line, rows)]))
        blocks.append(bullets(tables.notes(study)))
    if comparison.left_out:
        blocks += [
            "## Not in the table",
            bullets([": ".join(pair) for pair in comparison.left_out]),
        ]
    return "\n\n".join(blocks) + "\n"


def _greek(character: str) -> str:
    """pdflatex knows these only in mathematics, and only those that no Latin letter looks like."""
    name = unicodedata.name(character, "").replace("LAMDA", "LAMBDA")
    if small := re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)(\w+)", name):
        return f"$\\{small[1].lower()}$"
    return f"$\\{name.split()[-1].title()}$" if character in "ΓΔΘΛΞΠΣΦΨΩ" else character


def _latex_cell(text: str) -> str:
    """One long label would shrink the whole table."""
    escaped = _latex_text(text)
    return rf"\parbox[t]{{18em}}{{\raggedright {escaped}\strut}}" if len(text) > LONG else escaped


def _latex_text(text: str) -> str:
    escaped = "".join(LATEX.get(character) or _greek(character) for character in text)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)


def to_latex(comparison: Comparison) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for number, study in enumerate(comparison.studies, 1):
        suffix = f"-{number}" if number > 1 else ""
        notes = [note for note in tables.notes(study) if not isinstance(note, tables.Advice)]
        caption = f"Results on {study.title}."
        lines += _latex_table(tables.summary(study), caption, f"results{suffix}", notes)
        caption = f"IoU by class on {study.title}."
        lines += _latex_table(tables.per_class(study), caption, f"per-class{suffix}", [])
    return "\n".join(lines) + "\n"


def _latex_table(table: tables.Table, caption: str, label: str, notes: list[str]) -> list[str]:
    header, *rows = (" & ".join(row) + r" \\" for row in _cells(table, _latex_cell, r"\textbf{%s}"))
    beneath = (
        rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {_latex_text(' '.join(notes))}}}"
    )
    return [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_latex_text(caption)}}}",
        rf"\label{{tab:{label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        *[beneath] * bool(notes),
        r"\end{table*}",
    ]
