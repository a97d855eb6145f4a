"""What the stages make ahead stays within `channel_bytes`, also when records suddenly grow."""

import io
import time
import weakref
from collections import UserDict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from data_sets import ID, ids
from PIL import Image

import uringpipe as up
from uringpipe.columns import Flat
from uringpipe.features import EncodedFeature
from uringpipe.stages.decode import Decoded
from uringpipe.stages.decoders import DECODERS

MIB = 1 << 20
CHANNEL = {"channel_bytes": 16 * MIB}
SMALL, LARGE = 3000, 150  # so many records, in this order


class Memory:
    """Gives out arrays, and notes the most bytes of them that were alive at once."""

    def __init__(self):
        self.alive, self.peak, self.arrays = {}, 0, 0

    def array(self, size):
        array = np.empty(size, np.uint8)
        self.arrays += 1
        if size >= MIB:
            self.alive[id(array)] = size
            weakref.finalize(array, self.alive.pop, id(array))
            self.peak = max(self.peak, sum(list(self.alive.values())))
        return array


@pytest.fixture(scope="module")
def growing(tmp_path_factory):
    path = tmp_path_factory.mktemp("growing") / "a"
    with up.RecordWriter(path) as writer:
        for id in range(SMALL + LARGE):
            size = 10 if id < SMALL else MIB
            writer.write({"id": id, "size": size, "blob": b"%d" % size})
    return path


def slowly(items):
    """The ids, taken by a loop that lets the stages get ahead where the records grow."""
    taken = []
    for item in items:
        taken += item["id"].reshape(-1).tolist()
        if SMALL - 300 <= taken[-1] < SMALL + 20:
            time.sleep(0.002)
    return taken


@dataclass(frozen=True)
class BlobFeature(EncodedFeature):
    key: str | None = None


@dataclass
class BlobDecoder:
    memory: Memory

    def sizes(self, column):
        return np.array(list(map(int, column)))

    def decode(self, encoded, tools):
        flat = Flat.of(encoded.column)
        arrays = [torch.from_numpy(self.memory.array(int(size))) for size in flat.values]
        errors = yield 1, lambda _: time.sleep(0.001)
        return flat.column(arrays), errors


@pytest.mark.parametrize("threads", [1, 32])
@pytest.mark.parametrize("way", ["single", "batches", "rebatch"])
def test_a_decoder_that_states_sizes_waits_for_room(growing, monkeypatch, way, threads):
    memory = Memory()
    monkeypatch.setitem(DECODERS, BlobFeature, lambda *_: [Decoded("blob", BlobDecoder(memory))])
    options = {"threads": threads, **CHANNEL}
    if way == "rebatch":
        source = up.ExamplePipe(growing, {"blob": up.FixedLenFeature((), bytes), **ID}, **options)
        pipe = up.rebatch(source, 4, decode={"blob": BlobFeature()})
    else:
        size = 4 if way == "batches" else None
        pipe = up.ExamplePipe(growing, {"blob": BlobFeature(), **ID}, batch_size=size, **options)
    assert slowly(pipe) == list(range(SMALL + LARGE)) and memory.arrays == SMALL + LARGE
    # The loop holds one batch and is taking another, and the next is always made.
    assert memory.peak <= (16 + 3 * 4) * MIB


@pytest.mark.parametrize("threads", [1, 32])
def test_single_records_that_a_transform_enlarges(growing, threads):
    memory = Memory()

    def transform(record):
        return {"id": record["id"], "array": memory.array(int(record["size"]))}

    features = {"size": up.FixedLenFeature((), torch.int64), **ID}
    pipe = up.ExamplePipe(growing, features, transform=transform, threads=threads, **CHANNEL)
    assert slowly(pipe) == list(range(SMALL + LARGE)) and memory.arrays == SMALL + LARGE
    # Nothing tells of the growth beforehand, so each thread may be making a record by then.
    assert memory.peak <= (2 * 16 + threads) * MIB


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("stop", [SMALL * 6 // 7 - 5, SMALL * 6 // 7 + 9])
def test_skips_and_resuming_where_a_group_is_cut(growing, stop):
    def transform(record):
        if record["id"] % 7 == 3:
            raise up.ParseError("unwanted")
        return {"id": record["id"], "array": np.empty(int(record["size"]), np.uint8)}

    features = {"size": up.FixedLenFeature((), torch.int64), **ID}
    pipe = up.ExamplePipe(growing, features, transform=transform, on_error="skip", **CHANNEL)
    first = ids(record for _, record in zip(range(stop), pipe, strict=False))
    pipe.load_state_dict(pipe.state_dict())
    assert first + ids(pipe) == [id for id in range(SMALL + LARGE) if id % 7 != 3]


IMAGE_PIPES = {
    "feature": ({"image": up.ImageFeature()}, {}),
    "batches": ({"image": up.ImageFeature()}, {"batch_size": 2}),
    "function": ({"image": up.ImageFeature(transform=lambda image: image.transpose(0))}, {}),
    "deferred": ({"image": up.ImageFeature(layout="pillow")}, {"transform": dict}),
    "mapper": ({"image": up.FixedLenFeature((), bytes)}, {"transform": up.vision.Decode()}),
}


@pytest.mark.parametrize(
    ("way", "format"),
    [(way, "JPEG") for way in IMAGE_PIPES] + [("feature", f) for f in ("PNG", "WEBP", "TIFF")],
)
def test_small_images_before_large_ones(tmp_path, way, format):
    with up.RecordWriter(tmp_path / "a") as writer:
        for first, stop, side in ((0, 600, 16), (600, 700, 600)):
            Image.new("RGB", (side, side)).save(encoded := io.BytesIO(), format)
            for id in range(first, stop):
                writer.write({"id": id, "image": encoded.getvalue()})
    features, options = IMAGE_PIPES[way]
    pipe = up.ExamplePipe(tmp_path / "a", features | ID, threads=32, **CHANNEL, **options)
    assert ids(pipe) == list(range(700))
    assert MIB < pipe.stats().max_channel_bytes < 2 * 16 * MIB


@dataclass
class Fields:
    data: object


@dataclass(slots=True)
class Slots:
    data: object


def cyclic(data):
    holder = SimpleNamespace(data=data, module=torch, function=cyclic)
    holder.parents = [holder]
    return holder


HOLDERS = {
    "dataclass": lambda: Fields(torch.empty(MIB, dtype=torch.uint8)),
    "slots": lambda: Slots({"a": [Fields(np.empty(MIB, np.uint8))]}),
    "cycle": lambda: cyclic(bytes(MIB)),
    "mapping": lambda: UserDict(a=bytearray(MIB)),
    "many tensors": lambda: Fields(list(torch.empty(1024, 256))),
    "numbers": lambda: [list(range(MIB // 16))] * 2,
    "pillow": lambda: Image.new("RGBA", (512, 512)),
    "sparse": lambda: torch.ones(MIB // 12).to_sparse(),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_a_batch_counts_whatever_holds_it(growing, holder):
    made = []

    def collate(records):
        made.append(None)
        return holder()

    pipe = up.RecordPipe(growing, batch_size=1, collate=collate, threads=32, channel_bytes=6 * MIB)
    batches = iter(pipe)
    next(batches)
    time.sleep(0.1)
    assert len(made) <= 1 + 4 and pipe.stats().max_channel_bytes > 0.99 * MIB
