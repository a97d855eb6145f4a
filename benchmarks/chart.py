"""Draws the README's chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import compare
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_DARK, _LIGHT = "#1f6feb", "#7fb1f5"
_BAR = 0.36


def _finish(axes: Axes, rows: Sequence[str], title: str, label: str) -> None:
    for bars in axes.containers:
        axes.bar_label(bars, fmt="%.1fx", padding=3, size=8.5)  # type: ignore[arg-type]
    axes.axvline(1, color="#57606a", linewidth=1, linestyle=":", zorder=0)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(title, size=11)
    axes.set_xlabel(label, size=9)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_recipes(axes: Axes, ratios: Mapping[str, float]) -> None:
    axes.barh(range(len(ratios)), list(ratios.values()), 2 * _BAR, color=_DARK)
    label = "images for a CPU second, against the same code in plain Python"
    _finish(axes, list(ratios), "Pasted transforms", label)


def _draw_records(axes: Axes, results: Sequence[compare.Result]) -> None:
    ways = (
        ("pipe", "batching in the pipe", _DARK, -_BAR / 2),
        ("loader", "DataLoader(pipe, 256, num_workers=2)", _LIGHT, _BAR / 2),
    )
    rates = [result.shuffled for result in results]
    for way, label, color, shift in ways:
        ratios = [each[way] / each[compare.fastest_peer(each)] for each in rates]
        places = [row + shift for row in range(len(rates))]
        axes.barh(places, ratios, _BAR, color=color, label=label)
    axes.legend(loc="upper right", frameon=False, fontsize=8)
    label = "records a second, against the fastest other reader"
    _finish(axes, [result.workload for result in results], "Shuffled TFRecords", label)


def draw(recipes: Mapping[str, float], results: Sequence[compare.Result], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(ncols=2)
    _draw_recipes(left, recipes)
    _draw_records(right, [result for result in results if result.shuffled])
    figure.savefig(path, dpi=100)
