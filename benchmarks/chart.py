"""Draws the README's chart."""

from collections.abc import Mapping
from pathlib import Path

from compare import NAMES, PEERS
from matplotlib.figure import Figure
from timing import short

# By workload, and then by reader: records a second. "pipe" and "loader" are uringpipe's.
Rates = Mapping[str, Mapping[str, float]]

_OWN = {
    "pipe": ("uringpipe, batching in the pipe", "#1f6feb"),
    "loader": ("uringpipe in DataLoader(pipe, 256, num_workers=2)", "#7fb1f5"),
}
_PEER = "the fastest other reader", "#b6bcc4"
_NAMES = {**NAMES, "usual": "the usual DataLoader"}
_BAR = 0.28


def draw(results: Rates, path: Path) -> None:
    figure = Figure(figsize=(8, 1.4 + 0.6 * len(results)), layout="constrained")
    axes, legend = figure.subplots(), {}
    for row, rates in enumerate(results.values()):
        peer = max(rates.keys() & {*PEERS, "usual"}, key=rates.__getitem__, default="pipe")
        names = [*(name for name in _OWN if name in rates), peer]
        for place, name in enumerate(names):
            (label, color), ratio = _OWN.get(name, _PEER), rates[name] / rates[peer]
            y = row + _BAR * (place - (len(names) - 1) / 2)
            legend[label] = axes.barh(y, ratio, _BAR - 0.02, color=color)[0]
            title = _NAMES.get(peer, peer) if name == peer else f"{ratio:.1f}x"
            text = f"{title}, {short(rates[name])}/s"
            axes.annotate(
                text, (ratio, y), (4, 0), textcoords="offset points", va="center", size=8.5
            )
    axes.set_yticks(range(len(results)), list(results))
    axes.set(xlim=(0, 1.2 * axes.get_xlim()[1]), ylim=(len(results) - 0.4, -0.6))
    axes.set_xlabel("records a second, relative to the fastest other reader")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        legend.values(),
        list(legend),
        loc="outside upper center",
        ncols=3,
        frameon=False,
        fontsize=8,
    )
    figure.savefig(path, dpi=110)
