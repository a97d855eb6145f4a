"""Draws the README's chart."""

from pathlib import Path

from compare import NAMES, Result, fastest_peer
from matplotlib.figure import Figure
from timing import short

_BARS = {
    "uringpipe, batching in the pipe": "#1f6feb",
    "uringpipe in DataLoader(pipe, 256, num_workers=2)": "#7fb1f5",
    "the fastest other reader": "#b6bcc4",
}


def draw(results: list[Result], path: Path) -> None:
    results = [result for result in results if result.shuffled]
    figure = Figure(figsize=(8, 1.4 + 0.66 * len(results)), layout="constrained")
    axes = figure.subplots()
    for row, result in enumerate(results):
        rates, peer = result.shuffled, fastest_peer(result.shuffled)
        bars = zip(("pipe", "loader", peer), (-0.28, 0, 0.28), _BARS.items(), strict=True)
        for name, offset, (label, color) in bars:
            ratio, y = rates[name] / rates[peer], row + offset
            axes.barh(y, ratio, 0.26, color=color, label=None if row else label)
            title = NAMES.get(peer, peer) if name == peer else f"{ratio:.1f}x"
            text = f"{title}, {short(rates[name])}/s"
            axes.annotate(
                text, (ratio, y), (4, 0), textcoords="offset points", va="center", size=8.5
            )
    axes.set_yticks(range(len(results)), [result.workload for result in results])
    axes.set(xlim=(0, 1.2 * axes.get_xlim()[1]), ylim=(len(results) - 0.4, -0.6))
    axes.set_xlabel("shuffled records a second, relative to the fastest other reader")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)
