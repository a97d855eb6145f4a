import threading

import numpy as np
import pytest
import torch
from datasets import ID, numbered, plain, until_error, wait_until
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up


@pytest.fixture
def pipe(tmp_path):
    return up.ExamplePipe(numbered(tmp_path, [6, 4]), ID, batch_size=4)


def test_default_collate(pipe):
    def transform(record, rng):
        id = int(record["id"])
        assert threading.current_thread() is not threading.main_thread()
        return {
            "t": record["id"],
            "pair": (np.full(3, id)[::-1], id / 2),
            "b": b"%d" % id,
            "s": str(id),
        }

    batch = list(pipe.replace(transform=transform))[-1]
    assert plain(batch) == {
        "t": [8, 9],
        "pair": [[[8] * 3, [9] * 3], [4, 4.5]],
        "b": [b"8", b"9"],
        "s": ["8", "9"],
    }
    assert isinstance(batch["pair"][0], torch.Tensor) and isinstance(batch["b"], up.BytesColumn)


def test_other_collates(pipe):
    uneven = pipe.replace(transform=lambda record, rng: torch.zeros(int(record["id"])))
    with pytest.raises(ValueError, match="collate=list"):
        list(uneven)
    assert [list(map(len, batch)) for batch in uneven.replace(collate=list)][1] == [4, 5, 6, 7]
    assert list(pipe.replace(collate=len)) == [4, 4, 2]


@pytest.mark.parametrize(("batch_size", "count"), [(4, 1), (None, 7)])
@pytest.mark.parametrize("kind", [KeyError, StopIteration])
def test_an_error_arrives_in_order_and_says_where(pipe, batch_size, count, kind):
    def transform(record, rng):
        if record["id"] == 7:
            raise kind("mine")
        return record

    read, error = until_error(
        pipe.replace(transform=transform, batch_size=batch_size, on_error="skip")
    )
    error = error.__cause__ or error
    assert (
        len(read) == count
        and isinstance(error, kind)
        and "part-00001: record 1" in error.__notes__[0]
    )


def draw(record, rng):
    return int(record["id"]), int(rng.integers(2**62))


def test_streamed_paths_draw_by_path_and_visit(tmp_path):
    paths = sorted(map(str, numbered(tmp_path, [3, 3]).iterdir()))
    pipe = IterableWrapper(paths * 2).read_examples(ID, transform=draw)
    twice = list(pipe)
    assert len(set(twice)) == 12
    sharded = IterableWrapper(paths).sharding_filter().read_examples(ID, transform=draw)
    assert sorted(map(tuple, DataLoader(sharded, batch_size=None, num_workers=2))) == twice[:6]


def test_results_are_held_to_the_channel(tmp_path):
    made = []

    def transform(record, rng):
        made.append(record)
        return np.zeros(1 << 20, np.uint8)

    pipe = up.RecordPipe(
        numbered(tmp_path, [99]), transform=transform, batch_size=2, channel_bytes=8 << 20
    )
    iterator = iter(pipe)
    next(iterator)
    assert wait_until(lambda: len(made) == 8) and not wait_until(lambda: len(made) > 8, 0.2)
