"""Order, shards and state as pure functions."""

import math
import tracemalloc
from collections import Counter
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from uringpipe.engine.extents import window_order
from uringpipe.plan import order
from uringpipe.plan.keys import Permutation
from uringpipe.plan.plans import plan_indexed, plan_single_reads
from uringpipe.plan.position import Layer, Position
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Batching, Consumer, rank_share

BATCHINGS = st.builds(Batching, st.none() | st.integers(1, 9), st.booleans(), st.booleans())
TOTALS, RANKS = st.integers(0, 150), st.integers(1, 6)


def steps_of(total, consumer, batching, position=Position()):  # noqa: B008
    plan = plan_single_reads(total, Request(False, 1, 0, 0, consumer, batching, position, 1))
    positions = [int(p) for runs in plan.pieces for part in order.numbers_in(runs) for p in part]
    edges = sorted({*range(0, plan.limit, batching.size), plan.arrangement.cut_at, plan.limit})
    return [positions[start:stop] for start, stop in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


def is_possible(total, ranks, batching):
    if not batching.even or batching.drop_last or batching.batch_size is None:
        return True
    return total // ranks >= -(-total // (ranks * batching.size))


@settings(max_examples=600)
@given(TOTALS, RANKS, st.integers(1, 5), BATCHINGS)
def test_each_record_once_and_ranks_in_step(total, ranks, workers, batching):
    if not is_possible(total, ranks, batching):
        for rank in range(ranks):
            with pytest.raises(ValueError, match="drop_last"):
                steps_of(total, Consumer(rank, ranks), batching)
        return
    seen, size = [], batching.size
    for rank in range(ranks):
        shares = [
            steps_of(total, Consumer(rank, ranks, w, workers), batching) for w in range(workers)
        ]
        steps = [share[i] for i in range(total) for share in shares if i < len(share)]
        seen += [position for step in steps for position in step]
        assert len(steps) == rank_share(total, rank, ranks, batching).steps
        assert all(steps) and all(
            len(step) == size for step in steps[: None if batching.drop_last else -2]
        )
        if batching.even and batching.drop_last:
            assert len(steps) == total // (ranks * size)
        elif batching.even and batching.batch_size:
            assert len(steps) == math.ceil(math.ceil(total / ranks) / size)
    assert len(set(seen)) == len(seen) and set(seen) <= set(range(total))
    assert total - len(seen) < (ranks * size if batching.drop_last else 1)


@settings(max_examples=500)
@given(TOTALS, st.lists(st.tuples(RANKS, st.integers(0, 9)), max_size=4), RANKS, BATCHINGS)
def test_resuming_on_other_worlds(total, runs, last_ranks, batching):
    seen, position = [], Position()
    for ranks, cut in [*runs, (last_ranks, total)]:
        position = position.in_world(ranks)
        assume(is_possible(total - len(seen), ranks, batching))
        shares = [
            steps_of(total, Consumer(rank, ranks), batching, position) for rank in range(ranks)
        ]
        seen += [p for share in shares for step in share[:cut] for p in step]
        position = position.after(min(cut, len(shares[0])))
    assert len(set(seen)) == len(seen)
    assert total - len(seen) < (last_ranks * batching.size if batching.drop_last else 1)


def records(chosen, start, stop):
    return [
        r
        for runs in chosen.runs(start, stop)
        for a, n in zip(*runs, strict=True)
        for r in range(a, a + n)
    ]


@given(
    st.lists(st.integers(0, 3000), min_size=1, max_size=6),
    st.integers(1, 40),
    st.integers(0, 99),
    st.data(),
)
def test_orders_are_permutations_wherever_they_are_cut(counts, block, key, data):
    bounds = np.cumsum([0, *counts])
    total, cut = int(bounds[-1]), data.draw(st.integers(0, int(bounds[-1])))
    for chosen in (
        order.Blocks(total, block, key),
        order.Blocks(total, 1, key),
        order.Units(bounds, key, True),
    ):
        whole = records(chosen, 0, total)
        assert sorted(whole) == list(range(total))
        assert records(chosen, 0, cut) + records(chosen, cut, total) == whole


def test_permutations_are_even():
    orders = Counter(tuple(Permutation(3, key).at(np.arange(3))) for key in range(1200))
    assert len(orders) == 6 and min(orders.values()) > 150
    large = Permutation(100_003, 0).at(np.arange(100_003))
    for first, second in ((np.arange(100_003), large), (large[:-1], large[1:])):
        grid = np.histogram2d(first, second, 20)[0]
        assert ((grid - 250) ** 2 / 250).sum() < 460


def census(files, count):
    """Files of 2,000-byte records."""
    counts, bounds = np.full(files, count), np.arange(files + 1) * count
    return SimpleNamespace(
        window_order=window_order,
        sizes=counts * 2000,
        counts=counts,
        bounds=bounds,
        total=files * count,
        compressed=False,
    )


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_planning_doesnt_grow_with_the_records(shuffle):
    # Anything that took time or memory for each record or block would never end here.
    for count in (10**6, 10**11):
        position = Position((Layer(512, 1000),)).in_world(1024)
        consumer, batching = Consumer(1023, 1024), Batching(256, False, True)
        request = Request(shuffle, 256 << 20, 0, 0, consumer, batching, position, 1)
        tracemalloc.start()
        pieces = list(islice(plan_indexed(census(1000, count), request).pieces, 8))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(pieces[0].starts) and peak < 20 << 20
