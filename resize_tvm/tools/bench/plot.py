"""Plots a report: one line for each summary, with a dot at each case's ratio."""

from __future__ import annotations

from pathlib import Path

from topi_ref.atomic import check_writable, replacing

from ...frontends.extras import require
from .results import FLOOR, Report

_FORMATS = ("png", "svg", "pdf")


def check_path(path: Path) -> None:
    """Raises if the plot could not be written, so that the user learns it before any timing."""
    if path.suffix.lower()[1:] not in _FORMATS:
        raise ValueError(f"cannot write {path}: a plot is a .png, .svg or .pdf file")
    check_writable(path)
    require("matplotlib", "plot")


def save(report: Report, path: Path) -> None:
    """Draws the summaries of ``report`` to ``path``."""
    lines = [summary for summary in report.summaries if summary.peer != FLOOR]
    if not lines:
        raise ValueError(f"cannot draw {path}: no case was timed beside a peer")
    size = 9, 1.3 + 0.26 * len(lines)
    figure = require("matplotlib.figure", "plot").Figure(size, layout="constrained")
    axes = figure.subplots()
    for y, line in enumerate(lines):
        colours = ["C3" if ratio < 1 else "C0" for ratio in line.ratios]
        axes.scatter(line.ratios, [y] * len(colours), 18, colours, alpha=0.5, linewidths=0)
        axes.plot(line.mean, y, "|", color="black", markersize=13, markeredgewidth=2)
    labels = [f"{line.suite} {line.group}".strip() + f", beside {line.peer}" for line in lines]
    axes.set_yticks(range(len(lines)), labels, fontsize=9)
    axes.set_ylim(len(lines) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.set_xlabel("peer's time / ours; a dot is a case, a bar their geometric mean")
    axes.grid(which="both", linewidth=0.3, alpha=0.6)
    figure.suptitle("{cpu}, compiled for {target}, threads: {threads}".format(**report.machine))
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=110)
