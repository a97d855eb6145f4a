"""Sends a batch from a DataLoader worker to its parent, as a message over shared buffers.

The batch's data is copied into a few buffers. What crosses the loader's queue is only an outline:
the batch's structure, with a place in a buffer for each tensor and each column of bytes. The engine
doesn't build batches in those buffers, because bytes values lie in read buffers among other data,
and a transform may replace any column.
"""

from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.multiprocessing.reductions import reduce_storage
from torch.utils.data import get_worker_info

from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns import BytesColumn, Ragged, bytes_over, nested
from uringpipe.engine.mapped import copy_array, copy_values
from uringpipe.loader import shared_buffers, torch_internals
from uringpipe.loader.heap import all_values

# Up to this size, the queue itself is quicker than a shared buffer.
_INLINE_BYTES = 32 << 10
# A wider column has a buffer to itself, so that keeping a batch's labels doesn't keep its images.
_NARROW_BYTES = 16 << 10
_MOST_BUFFERS = 8
_SHORT_BYTES = 256
# Below this size, a pipe between processes is quicker than torch's shared memory.
_SHARED_MEMORY_BYTES = 128 << 10
_ALIGNMENT = 64

# An outline is a plain tuple, which pickles fastest, and starts with one of these.
_OTHER, _TENSOR, _BFLOAT16, _COLUMN, _BYTES, _RAGGED, _DICT, _SEQUENCE = range(8)


class ListedBytes(NamedTuple):
    """Stands for a list or a tuple of all the values of these columns, to be made by the parent."""

    columns: list[BytesColumn]
    kind: type


class _Layout:
    """The arrays and columns that go into one buffer, each with its offset."""

    def __init__(self) -> None:
        self.parts: list[tuple[int, Any]] = []
        self.size = 0

    def add(self, part: Any, size: int) -> int:
        start = self.size + -self.size % _ALIGNMENT
        self.parts.append((start, part))
        self.size = start + size
        return start

    def absorb(self, other: "_Layout") -> int:
        """Take over another layout's parts. Returns where they start."""
        base = self.size + -self.size % _ALIGNMENT
        self.parts += [(base + start, part) for start, part in other.parts]
        self.size = base + other.size
        return base

    def send(self) -> shared_buffers.Address | bytearray:
        sent: shared_buffers.Address | bytearray
        if self.size <= _INLINE_BYTES:
            sent = memory = bytearray(self.size)
        else:
            sent, memory = shared_buffers.allocate(self.size)
        for start, part in self.parts:
            if type(part) is list:
                copy_values(part, memory, start)
            elif part.nbytes > _NARROW_BYTES:
                copy_array(part, memory, start)
            else:
                np.ndarray(part.shape, part.dtype, memory, start)[...] = part
        return sent


def _as_array(tensor: torch.Tensor) -> Any:
    """None for a tensor that only torch's own way sends faithfully."""
    try:
        array = tensor.numpy()
    except (TypeError, RuntimeError):
        return None
    return array if array.flags.c_contiguous else None


def _outline_bytes(columns: list[BytesColumn], kind: type | None, layout: _Layout) -> Any:
    lengths = np.concatenate([column._ends - column._starts for column in columns])
    start = layout.add(columns, int(lengths.sum()))
    return _COLUMN, start, layout.add(lengths, lengths.nbytes), len(lengths), kind


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_make") and not hasattr(value, "__dict__")


def _outline(value: Any, layout: _Layout) -> Any:
    """Unlike `nested`, it enters only exact types, and leaves all others to pickle."""
    kind = type(value)
    if kind is torch.Tensor:
        if (array := _as_array(value)) is not None:
            return _TENSOR, layout.add(array, array.nbytes), array.dtype.char, array.shape
        if (
            value.dtype == torch.bfloat16
            and value.layout == torch.strided
            and not value.requires_grad
        ):
            return _BFLOAT16, _outline(value.view(torch.int16), layout)
    elif kind is BytesColumn:
        return _outline_bytes([value], None, layout)
    elif kind is ListedBytes:
        return _outline_bytes(value.columns, value.kind, layout)
    elif kind is bytes and len(value) > _SHORT_BYTES:
        return _BYTES, layout.add(np.frombuffer(value, np.uint8), len(value)), len(value)
    elif kind is Ragged:
        return _RAGGED, _outline(value.values, layout), _outline(value.offsets, layout)
    elif kind is dict:
        return _DICT, list(value), [_outline(item, layout) for item in value.values()]
    elif kind is list or kind is tuple:
        return _SEQUENCE, kind, [_outline(item, layout) for item in value]
    elif _is_named_tuple(value):
        return _SEQUENCE, kind._make, [_outline(item, layout) for item in value]
    return _OTHER, value


def _rebuild(outline: Any, memory: Any, base: int) -> Any:
    tag = outline[0]
    if tag == _TENSOR:
        _, start, dtype, shape = outline
        return torch.from_numpy(np.ndarray(shape, dtype, memory, base + start))
    if tag == _COLUMN:
        _, start, lengths_start, count, kind = outline
        offsets = offsets_of(np.ndarray(count, np.int64, memory, base + lengths_start))
        data = memoryview(memory)[base + start : base + lengths_start]
        column = bytes_over(data, offsets[:-1], offsets[1:])
        return column if kind is None else all_values([column], kind)
    if tag == _BYTES:
        _, start, size = outline
        return bytes(memoryview(memory)[base + start : base + start + size])
    if tag == _BFLOAT16:
        _, bits = outline
        return _rebuild(bits, memory, base).view(torch.bfloat16)
    if tag == _RAGGED:
        _, values, offsets = outline
        return Ragged(_rebuild(values, memory, base), _rebuild(offsets, memory, base))
    if tag == _DICT:
        _, keys, items = outline
        return {key: _rebuild(item, memory, base) for key, item in zip(keys, items, strict=True)}
    if tag == _SEQUENCE:
        _, make, items = outline
        return make([_rebuild(item, memory, base) for item in items])
    _, value = outline
    return value


def _receive(sent: shared_buffers.Address | bytearray) -> Any:
    return shared_buffers.receive(sent) if isinstance(sent, shared_buffers.Address) else sent


def _unpack(container: type | None, keys: Any, columns: list[Any], sent: list[Any]) -> Any:
    memories = list(map(_receive, sent))
    values = [_rebuild(outline, memories[buffer], base) for outline, buffer, base in columns]
    if container is None:
        return values[0]
    return dict(zip(keys, values, strict=True)) if container is dict else container(values)


class Message:
    """Unpickling it, which may be done once, gives the batch as it was when this was made."""

    def __init__(self, batch: Any) -> None:
        container = type(batch) if type(batch) in (dict, list) else None
        keys = None
        values = batch if container else [batch]
        if container is dict:
            keys = list(batch)
            values = batch.values()
        narrow = _Layout()
        layouts = [narrow]
        columns = []  # each one's outline, the number of its buffer, and its offset in that
        for value in values:
            layout = _Layout()
            outline = _outline(value, layout)
            if layout.size > _NARROW_BYTES and len(layouts) < _MOST_BUFFERS:
                columns.append((outline, len(layouts), 0))
                layouts.append(layout)
            else:
                columns.append((outline, 0, narrow.absorb(layout)))
        self._contents = container, keys, columns, [layout.send() for layout in layouts]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._contents


def can_send() -> bool:
    return get_worker_info() is not None and shared_buffers.is_available()


# A batch that other code has had in its hands is pickled by torch, a tensor at a time. What follows
# has its data sent through the pool even so, which takes less than half the CPU time.


class _PooledStorage(torch.UntypedStorage):
    """An ordinary storage in all but how it crosses to another process. Its copies are ordinary."""

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        return torch.UntypedStorage(*arguments, **options)  # type: ignore[no-untyped-call]


def mark_for_sending(value: Any) -> Any:
    for _, leaf in nested.leaves(value, (dict, list, tuple)):
        if type(leaf) is Ragged:
            mark_for_sending([leaf.values, leaf.offsets])
        elif type(leaf) is torch.Tensor and leaf.is_cpu and leaf.layout == torch.strided:
            leaf.untyped_storage().__class__ = _PooledStorage
    return value


def _storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    return tensor.untyped_storage()


def _reduce_storage(storage: _PooledStorage) -> Any:
    if can_send() and not storage.is_shared():
        # An error here would be printed and the batch lost, so torch's way is the last resort.
        with suppress(OSError, MemoryError):
            whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            return _storage_of, (Message(whole),)
    return reduce_storage(storage)  # type: ignore[no-untyped-call]


def _column_over(shared: torch.Tensor, offsets: Ints) -> BytesColumn:
    return bytes_over(shared.numpy(), offsets[:-1], offsets[1:])


def _reduce_column(column: BytesColumn) -> Any:
    if can_send():
        with suppress(OSError, MemoryError):
            return Message(column).__reduce__()
    offsets = offsets_of(column._ends - column._starts)
    if offsets[-1] < _SHARED_MEMORY_BYTES:
        return column.__reduce__()
    storage = torch_internals.new_shared_storage(int(offsets[-1]))
    shared = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    copy_values([column], shared.numpy(), 0)
    return _column_over, (shared, offsets)


ForkingPickler.register(_PooledStorage, _reduce_storage)
ForkingPickler.register(BytesColumn, _reduce_column)
