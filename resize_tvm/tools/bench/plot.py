"""Plots a report: one line for each case, with a mark at each peer's ratio."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from topi_ref.atomic import check_writable, replacing

from ...frontends.extras import require
from .results import FLOOR, Report, Row

_FORMATS = ("png", "svg", "pdf")
_MOST_LINES = 56
_MARKS = "osD^vP<X*>h"


def check_path(path: Path) -> None:
    """Raises if the plot could not be written, so that the user learns it before any timing."""
    if path.suffix.lower()[1:] not in _FORMATS:
        raise ValueError(f"cannot write {path}: a plot is a .png, .svg or .pdf file")
    check_writable(path)
    require("matplotlib", "plot")


def _draw(axes: Any, rows: list[Row], peers: list[str], lines: int) -> None:
    for k, name in enumerate(peers):
        marks = [(y, row.peers[name]) for y, row in enumerate(rows) if name in row.peers]
        marks = [(y, peer) for y, peer in marks if peer.counted]
        ys, ratios = [y for y, _ in marks], [peer.ratio for _, peer in marks]
        colour, mark = ("black", "|") if name == FLOOR else (f"C{k % 10}", _MARKS[k % len(_MARKS)])
        axes.hlines(ys, [p.low for _, p in marks], [p.high for _, p in marks], colour, linewidth=1)
        axes.plot(ratios, ys, mark, color=colour, markersize=5, label=name)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row.name for row in rows], fontsize=7)
    axes.set_ylim(lines - 0.3, -0.7)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.set_xlabel("peer's time / ours: right of 1x, we are faster")
    axes.grid(which="both", linewidth=0.3, alpha=0.6)
    for y, row in enumerate(rows):
        if y and row.suite != rows[y - 1].suite:
            axes.axhline(y - 0.5, color="grey", linewidth=0.8)


def save(report: Report, path: Path) -> None:
    """Draw every timed case of ``report`` to ``path``."""
    rows = [row for row in report.rows if row.peers]
    if not rows:
        raise ValueError(f"cannot draw {path}: no case was timed beside a peer")
    counted = (name for row in rows for name, peer in row.peers.items() if peer.counted)
    peers = sorted(dict.fromkeys(counted), key=FLOOR.__eq__)
    columns = math.ceil(len(rows) / _MOST_LINES)
    lines = math.ceil(len(rows) / columns)
    size = max(7 * columns, 9), 1.6 + 0.17 * lines
    figure = require("matplotlib.figure", "plot").Figure(size, layout="constrained")
    panels = figure.subplots(1, columns, sharex=True, squeeze=False)[0]
    for k, axes in enumerate(panels):
        _draw(axes, rows[k * lines : (k + 1) * lines], peers, lines)
    figure.legend(
        handles=panels[0].get_legend_handles_labels()[0],
        loc="outside lower center",
        ncols=len(peers),
        fontsize=8,
        frameon=False,
        columnspacing=1,
    )
    figure.suptitle("{cpu}, compiled for {target}, threads: {threads}".format(**report.machine))
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=110)
