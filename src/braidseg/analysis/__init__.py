"""Runs as tables and figures. docs/python.md describes these names."""

from braidseg.analysis.comparison import compare
from braidseg.analysis.runs import load_runs

__all__ = ["compare", "load_runs"]
