"""Draws a sweep over queue depths."""

from typing import Any

from uringpipe.errors import import_extra


def new_figure() -> Any:
    return import_extra("matplotlib.figure", "plot").Figure(figsize=(6.4, 4), layout="constrained")


def draw_sweep(figure: Any, rows: list[dict[str, Any]], title: str, path: str) -> None:
    points = sorted((row["queue_depth"], row["bytes_per_s"] / 1e6) for row in rows)
    depths, rates = zip(*points, strict=True)
    axes = figure.subplots()
    axes.plot(depths, rates, marker="o")
    for point in points:
        axes.annotate(
            f"{point[1]:,.0f}", point, xytext=(0, 7), textcoords="offset points", ha="center"
        )
    axes.set_xscale("log", base=2)
    axes.set_xticks(depths, list(map(str, depths)))
    axes.minorticks_off()
    axes.set(xlabel="queue depth", ylabel="MB/s", ylim=(0, 1.15 * max(*rates, 1e-6)), title=title)
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)
