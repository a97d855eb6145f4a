"""Draws the README's chart."""

from pathlib import Path

from compare import NAMES, Result
from matplotlib.figure import Figure
from timing import short


def draw(results: list[Result], path: Path) -> None:
    figure = Figure(figsize=(8, 1 + 0.52 * len(results)), layout="constrained")
    axes = figure.subplots()
    for row, result in enumerate(results):
        peer = result.fastest_peer or "uringpipe"
        axes.barh(row - 0.2, result.ratio, 0.38, color="#1f6feb")
        axes.barh(row + 0.2, 1, 0.38, color="#b6bcc4")
        labels = (
            (
                row - 0.2,
                result.ratio,
                f"{result.ratio:.1f}x  uringpipe, {short(result.rates['uringpipe'])}/s",
            ),
            (row + 0.2, 1, f"{NAMES.get(peer, peer)}, {short(result.rates[peer])}/s"),
        )
        for y, x, text in labels:
            axes.annotate(text, (x, y), (4, 0), textcoords="offset points", va="center", size=8.5)
    axes.set_yticks(range(len(results)), [result.workload for result in results])
    axes.set(
        xlim=(0, 1.35 * max(result.ratio for result in results)), ylim=(len(results) - 0.4, -0.6)
    )
    axes.set_xlabel("records a second, relative to the fastest other reader")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
