import functools
import operator
import threading
from itertools import islice

import numpy as np
import pytest
import torch
from data_sets import ID, ids, numbered, plain, until_error, wait_until, write
from pictures import encode, picture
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
    uneven = pipe.replace(transform=lambda record, rng: torch.zeros(2, int(record["id"])))
    with pytest.raises(ValueError, match="collate=list"):
        list(uneven)
    assert [record.shape[1] for record in list(uneven.replace(collate=list))[1]] == [4, 5, 6, 7]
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


def kinds(value):
    if isinstance(value, dict):
        return {key: kinds(item) for key, item in value.items()}
    return type(value), kinds(value.values) if isinstance(value, up.Ragged) else None


VARYING = {
    "ids": up.VarLenFeature(torch.int32),
    "pairs": up.VarLenFeature(up.FixedLenFeature((2,), torch.int64), key="even"),
    "words": up.VarLenFeature(bytes),
    "text": up.FixedLenFeature((), bytes),
    "steps": up.SequenceFeature(up.VarLenFeature(torch.int64)),
    "image": up.ImageFeature(),
}


@pytest.mark.parametrize("features", [VARYING, None])
def test_an_identity_transform_gives_the_same_batch(tmp_path, features):
    with up.RecordWriter(tmp_path / "a") as writer:
        for n in range(4):
            record = {"ids": np.arange(n), "even": [n, n], "words": [b"w"] * n, "text": "t"}
            image = encode(picture()[: 8 + n], "PNG")
            writer.write(record | {"image": image}, feature_lists={"steps": [[1] * n] * n})
    pipe = up.ExamplePipe(tmp_path, features, batch_size=4)
    (expected,), (batch,) = pipe, pipe.replace(transform=lambda record, rng: record)
    assert plain(batch) == plain(expected) and kinds(batch) == kinds(expected)


def test_a_column_that_a_transform_pads_is_stacked(tmp_path):
    with up.RecordWriter(tmp_path / "a") as writer:
        for n in range(3):
            writer.write({"ids": np.arange(n)})
    features = {name: up.VarLenFeature(torch.int64, key="ids") for name in "ab"}
    (batch,) = up.ExamplePipe(
        tmp_path, features, batch_size=3, transform=lambda r, rng: r | {"a": torch.ones(5)}
    )
    assert batch["a"].shape == (3, 5) and batch["b"].lengths.tolist() == [0, 1, 2]


@pytest.mark.parametrize("id", [0, 2])
def test_a_transform_that_returns_none_is_told_so(pipe, id):
    with pytest.raises(TypeError, match=f"record {id} .*returned None.*rebatch"):
        list(pipe.replace(transform=lambda record, rng: None if record["id"] == id else record))


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("feature", [up.ImageFeature((512, 512)), up.ImageFeature(resize=512)])
def test_single_images_are_held_to_the_channel(tmp_path, feature):
    with up.RecordWriter(tmp_path / "a") as writer:
        for id in range(300):
            writer.write({"id": id, "image": encode(picture()[:8, :8]) if id % 7 else 0})
    pipe = up.ExamplePipe(
        tmp_path, {"image": feature, **ID}, channel_bytes=16 << 20, on_error="skip"
    )
    rest = [id for id in range(300) if id % 7]
    assert ids(islice(pipe, 100)) == rest[:100] and pipe.stats().max_channel_bytes <= 16 << 20
    pipe.load_state_dict(pipe.state_dict())
    assert ids(pipe) == rest[100:]


class Doubling(torch.nn.Module):
    def forward(self, record):
        return record * 2


class Drawing(torch.nn.Module):
    def forward(self, record, rng):
        return record * 2, type(rng)


def passing_on(function):
    return functools.wraps(function)(lambda *args: function(*args))


def test_a_transform_gets_rng_only_if_it_takes_it(tmp_path):
    def first(transform):
        return next(iter(up.RecordPipe(write(tmp_path / "a", [b"ab"]), transform=transform)))

    ones = [
        lambda r: r * 2,
        Doubling(),
        torch.nn.Sequential(Doubling()),
        passing_on(lambda r: r * 2),
    ]
    ones += [functools.partial(lambda r, n: r * n, n=2), operator.methodcaller("__mul__", 2)]
    assert [first(one) for one in ones] == [b"abab"] * len(ones)
    assert first(len) == 2 and first(bytearray) == b"ab"
    twos = [Drawing(), lambda r, rng=None: (r * 2, type(rng)), lambda *a: (a[0] * 2, type(a[1]))]
    assert [first(two) for two in twos] == [(b"abab", np.random.Generator)] * len(twos)


class Timed:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **keywords):
        return self.function(*args, **keywords)


@pytest.mark.parametrize("wrap", [passing_on, Timed, lambda f: lambda *args: f(*args)])
def test_a_wrapped_functions_default_is_kept(tmp_path, wrap):
    path = write(tmp_path / "a", [b"ab"])
    assert list(up.RecordPipe(path, transform=wrap(lambda r, train=False: train))) == [False]
    (given,) = up.RecordPipe(path, transform=wrap(lambda r, rng=None: rng))
    assert isinstance(given, np.random.Generator)
