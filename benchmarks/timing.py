"""Interleaved runs, and the tables that report them."""

import statistics
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any


def medians(runs: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Takes turns, so that a change in the machine's speed reaches every run alike."""
    results: dict[str, list[float]] = {name: [] for name in runs}
    for round in range(rounds):
        for name in list(runs)[:: -1 if round % 2 else 1]:
            results[name].append(runs[name]())
    return {name: statistics.median(values) for name, values in results.items()}


def records_per_s(counts: Iterable[tuple[int, Any]], most_s: float = float("inf")) -> float:
    """Over one pass, or its first seconds."""
    records, start = 0, time.perf_counter()
    for count, _ in counts:
        records += count
        if (seconds := time.perf_counter() - start) > most_s:
            return records / seconds
    return records / (time.perf_counter() - start)


def beside_a_busy_thread(run: Callable[[], float]) -> float:
    stop = threading.Event()

    def spin() -> None:
        while not stop.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        return run()
    finally:
        stop.set()
        thread.join()


def short(rate: float) -> str:
    if rate >= 1e6:
        return f"{rate / 1e6:.2f}M"
    return f"{rate / 1e3:.{0 if rate >= 1e5 else 1}f}k" if rate >= 1e4 else f"{rate:,.0f}"


def against(
    call: str,
    own: Callable[[], float],
    name: str,
    other: Callable[[], float],
    target: float,
    rounds: int,
) -> list[str]:
    """A row with the call's rate, the other's name and rate, their ratio, and its target."""
    rate, other_rate = medians({"own": own, "other": other}, rounds).values()
    ratio = rate / other_rate
    verdict = f"{target:g}x" + ", missed" * (ratio < target)
    return [call, short(rate), f"{name}: {short(other_rate)}", f"**{ratio:.2f}x**", verdict]


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("\n| " + " | ".join(heads) + " |\n|" + "---|" * len(heads), flush=True)
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
