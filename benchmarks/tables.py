"""Tables: ids and many keys against tf.data, keys in any order, and writing against protobuf.

Every figure is records for a second of CPU time, over all threads.
"""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import data
import numpy as np
import peers
import torch
from google.protobuf import (  # type: ignore[import-untyped]
    descriptor_pb2,
    descriptor_pool,
    message_factory,
)
from serve import FLOAT_KEYS, INT_KEYS, cpu_rate
from table_workloads import CLICK_FLOATS, CLICK_STRINGS, WIDE_FLOATS, WIDE_LISTS
from timing import against, print_table

import uringpipe as up
from uringpipe.engine.encode import encode_example

PEERS = ("tfdata",)

_SECONDS = 2.0
_REPEATS = 300  # of the list of files, so that no pass ends

Record = dict[str, Any]


def _click(rng: np.random.Generator) -> Record:
    record: Record = {key: rng.random() for key in CLICK_FLOATS}
    record |= {key: rng.bytes(4).hex() for key in CLICK_STRINGS}
    return data.shuffled(rng, {"label": int(rng.integers(2)), **data.with_gaps(rng, record)})


def _wide(rng: np.random.Generator) -> Record:
    record: Record = {key: rng.random() for key in WIDE_FLOATS}
    record |= {key: rng.integers(10**6, size=rng.integers(1, 6)).tolist() for key in WIDE_LISTS}
    return data.shuffled(rng, data.with_gaps(rng, record))


# For each: what makes a record, how many different ones there are, and the records in a shard.
_SETS: dict[str, tuple[data.Maker, int, int]] = {
    "clicks": (_click, 4093, 4096),
    "wide": (_wide, 251, 256),
    "keys_in_order": (data.row, 4093, 8192),
    "keys_shuffled": (lambda rng: data.shuffled(rng, data.row(rng)), 4093, 8192),
    "keys_absent": (lambda rng: data.with_gaps(rng, data.row(rng)), 4093, 8192),
    "keys_both": (data.real_row, 4093, 8192),
}
data.SETS.update(_SETS)


def _against_tfdata(rounds: int) -> Iterator[list[str]]:
    jobs = (
        ("clicks to stacked floats and hashed ids, in batches of 4,096", "clicks", "clicks", 3),
        ("the same in batches of 32", "few clicks", "clicks", 5),
        ("wide records to stacked floats and `by_key()`, in batches of 32", "wide", "wide", 5),
    )
    with ExitStack() as stack:
        readers = []
        for name in ("uringpipe", "tfdata"):
            readers.append(peers.Reader(name, f"{name}_tables"))
            stack.callback(readers[-1].close)
        for call, workload, data_set, target in jobs:
            request = {"workload": workload, "seconds": _SECONDS, "cpu": True}
            request["files"] = data.shards(data_set) * _REPEATS
            check_files = data.shards(data_set, "check")
            own, other = (each.ask(**request, check_files=check_files) for each in readers)
            if own["digest"] != other["digest"]:
                raise SystemExit(f"{workload}: the pipe gave {own}, and tf.data {other}")
            own_run = partial(readers[0].ask, **request, variant=own["variant"])
            other_run = partial(readers[1].ask, **request, variant=other["variant"])
            yield against(call, own_run, "tf.data", other_run, target, rounds)


def _reading_keys(data_set: str) -> Callable[[], float]:
    features = dict.fromkeys(FLOAT_KEYS, up.FixedLenFeature((), torch.float32, 0))
    features |= dict.fromkeys(INT_KEYS, up.FixedLenFeature((), torch.int64, 0))
    pipe = up.ExamplePipe(data.shards(data_set) * _REPEATS, features, batch_size=256)
    return lambda: cpu_rate(((len(batch["int_0"]), batch) for batch in pipe), _SECONDS)


def _key_orders(rounds: int) -> Iterator[list[str]]:
    in_order = _reading_keys("keys_in_order")
    for call, data_set in (
        ("40 numbers whose keys are shuffled", "keys_shuffled"),
        ("40 numbers of which 15% are absent", "keys_absent"),
        ("both at once", "keys_both"),
    ):
        yield against(call, _reading_keys(data_set), "all there, in order", in_order, 0.7, rounds)


def _few_keys(rounds: int) -> list[str]:
    files = data.shards("wide") * _REPEATS
    features = dict.fromkeys(WIDE_FLOATS[:2], up.FixedLenFeature((), torch.float32, 0))
    two = up.ExamplePipe(files, features, batch_size=256)
    unparsed = up.RecordPipe(files, batch_size=256)

    def own() -> float:
        return cpu_rate(((len(batch[WIDE_FLOATS[0]]), batch) for batch in two), _SECONDS)

    def other() -> float:
        return cpu_rate(((len(batch), batch) for batch in unparsed), _SECONDS)

    return against("2 keys of the wide records", own, "`RecordPipe`", other, 0.33, rounds)


def _example_class() -> Any:
    """tf.train.Example, without TensorFlow."""
    file: Any = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    field = descriptor_pb2.FieldDescriptorProto
    many: Any = {"label": field.LABEL_REPEATED}
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    kinds = {"bytes": field.TYPE_BYTES, "float": field.TYPE_FLOAT, "int64": field.TYPE_INT64}
    for number, (name, kind) in enumerate(kinds.items(), 1):
        feature.field.add(name=f"{name}_list", number=number, type_name=f".{name}s", oneof_index=0)
        file.message_type.add(name=f"{name}s").field.add(name="value", number=1, type=kind, **many)
    features = file.message_type.add(name="Features")
    features.field.add(name="feature", number=1, type_name=".Features.FeatureEntry", **many)
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name=".Feature")
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, type_name=".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _with_protobuf(example_class: Any, record: Record) -> Any:
    """It fills the message in place, which is quicker than making a Feature for each key."""
    example = example_class()
    features = example.features.feature
    for key, value in record.items():
        if type(value) is float:
            features[key].float_list.value.append(value)
        elif type(value) is str:
            features[key].bytes_list.value.append(value.encode())
        elif type(value) is int:
            features[key].int64_list.value.append(value)
        else:
            features[key].int64_list.value.extend(value)
    return example.SerializeToString()


def _rate_of(work: Callable[[], int]) -> float:
    """`work` returns how many records it made."""
    records = 0
    start = time.process_time()
    while (spent := time.process_time() - start) < _SECONDS / 2:
        records += work()
    return records / spent


def _columns_of(records: list[Record]) -> Record:
    columns: Record = {}
    for key, first in records[0].items():
        values = [record[key] for record in records]
        if isinstance(first, str):
            columns[key] = up.BytesColumn(value.encode() for value in values)
        elif isinstance(first, list):
            offsets = torch.tensor([0, *itertools.accumulate(map(len, values))])
            columns[key] = up.Ragged(torch.tensor(list(itertools.chain(*values))), offsets)
        else:
            columns[key] = torch.tensor(values)
    return columns


def _writing(rounds: int, path: Path) -> Iterator[list[str]]:
    """Protobuf only makes the payloads, and the writer also frames them and writes the file."""
    example_class = _example_class()
    rng = np.random.default_rng(0)

    def with_protobuf(records: list[Record]) -> int:
        return len([_with_protobuf(example_class, record) for record in records])

    def write(records: list[Record]) -> int:
        with up.RecordWriter(path) as writer:
            for record in records:
                writer.write(record)
        return len(records)

    def write_batch(columns: Record) -> int:
        with up.RecordWriter(path) as writer:
            writer.write_batch(columns)
        return len(next(iter(columns.values())))

    for name, make in (("40 keys", _click), ("1,000 keys", _wide)):
        records = [make(rng) for _ in range(4096 if make is _click else 1024)]
        # A batch has every key in every record.
        fillers = {key: value for record in records for key, value in record.items()}
        records = [fillers | record for record in records]
        if example_class.FromString(encode_example(records[0])) != example_class.FromString(
            _with_protobuf(example_class, records[0])
        ):
            raise SystemExit(f"{name}: the writer and protobuf made different Examples")
        theirs = partial(_rate_of, partial(with_protobuf, records))
        own = partial(_rate_of, partial(write, records))
        yield against(f"`write` of {name}", own, "protobuf", theirs, 2, rounds)
        own = partial(_rate_of, partial(write_batch, _columns_of(records)))
        yield against(f"`write_batch` of {name}", own, "protobuf", theirs, 15, rounds)


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as folder:
        rows = itertools.chain(
            _against_tfdata(rounds) if "tfdata" in peers.present() else (),
            _key_orders(rounds),
            [_few_keys(rounds)],
            _writing(rounds, Path(folder, "written")),
        )
        print_table(
            ("Tables", "Records for a CPU second", "Against", "Ratio", "Target"), list(rows)
        )
