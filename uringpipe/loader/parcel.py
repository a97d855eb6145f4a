"""Sends a batch from a DataLoader worker to its parent, through pooled shared memory.

The batch's data is copied into a few loans. What crosses the loader's queue is only an outline: the
batch's structure, with a place in a loan for each tensor and each column of bytes.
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
from uringpipe.loader import loans, torch_internals
from uringpipe.loader.heap import all_values

# Up to this size, the queue itself is quicker than a loan.
_INLINE_BYTES = 32 << 10
# A wider column has a loan to itself, so that keeping a batch's labels doesn't keep its images.
_NARROW_BYTES = 16 << 10
_MOST_LOANS = 8
_SHORT_BYTES = 256
# Below this size, a pipe between processes is quicker than torch's shared memory.
_SHARED_MEMORY_BYTES = 128 << 10
_ALIGNMENT = 64

_OTHER, _TENSOR, _BFLOAT16, _COLUMN, _BYTES, _RAGGED, _DICT, _SEQUENCE = range(8)


class ListedBytes(NamedTuple):
    """Stands for a list or a tuple of all the values of these columns, to be made by the parent."""

    columns: list[BytesColumn]
    kind: type


class _Cargo:
    """Arrays and columns that go into one loan."""

    def __init__(self) -> None:
        self.parts: list[tuple[int, Any]] = []
        self.size = 0

    def add(self, part: Any, size: int) -> int:
        start = self.size + -self.size % _ALIGNMENT
        self.parts.append((start, part))
        self.size = start + size
        return start

    def absorb(self, other: "_Cargo") -> int:
        """Take over another cargo's parts. Returns where they start."""
        base = self.size + -self.size % _ALIGNMENT
        self.parts += [(base + start, part) for start, part in other.parts]
        self.size = base + other.size
        return base

    def send(self) -> Any:
        inline = self.size <= _INLINE_BYTES
        sent, memory = (bytearray(self.size),) * 2 if inline else loans.lend(self.size)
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


def _outline_bytes(columns: list[BytesColumn], kind: type | None, cargo: _Cargo) -> Any:
    lengths = np.concatenate([column._ends - column._starts for column in columns])
    start = cargo.add(columns, int(lengths.sum()))
    return _COLUMN, start, cargo.add(lengths, lengths.nbytes), len(lengths), kind


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_make") and not hasattr(value, "__dict__")


def _outline(value: Any, cargo: _Cargo) -> Any:
    """Unlike `nested`, it enters only exact types, and leaves all others to pickle."""
    kind = type(value)
    if kind is torch.Tensor:
        if (array := _as_array(value)) is not None:
            return _TENSOR, cargo.add(array, array.nbytes), array.dtype.char, array.shape
        if (
            value.dtype == torch.bfloat16
            and value.layout == torch.strided
            and not value.requires_grad
        ):
            return _BFLOAT16, _outline(value.view(torch.int16), cargo)
    elif kind is BytesColumn:
        return _outline_bytes([value], None, cargo)
    elif kind is ListedBytes:
        return _outline_bytes(*value, cargo)  # type: ignore[call-arg]
    elif kind is bytes and len(value) > _SHORT_BYTES:
        return _BYTES, cargo.add(np.frombuffer(value, np.uint8), len(value)), len(value)
    elif kind is Ragged:
        return _RAGGED, _outline(value.values, cargo), _outline(value.offsets, cargo)
    elif kind is dict:
        return _DICT, list(value), [_outline(item, cargo) for item in value.values()]
    elif kind is list or kind is tuple:
        return _SEQUENCE, kind, [_outline(item, cargo) for item in value]
    elif _is_named_tuple(value):
        return _SEQUENCE, kind._make, [_outline(item, cargo) for item in value]
    return _OTHER, value


def _rebuild(outline: Any, memory: Any, base: int) -> Any:
    tag = outline[0]
    if tag == _TENSOR:
        return torch.from_numpy(np.ndarray(outline[3], outline[2], memory, base + outline[1]))
    if tag == _COLUMN:
        _, start, lengths_start, count, kind = outline
        offsets = offsets_of(np.ndarray(count, np.int64, memory, base + lengths_start))
        data = memoryview(memory)[base + start : base + lengths_start]
        column = bytes_over(data, offsets[:-1], offsets[1:])
        return column if kind is None else all_values([column], kind)
    if tag == _BYTES:
        return bytes(memoryview(memory)[base + outline[1] : base + outline[1] + outline[2]])
    if tag == _BFLOAT16:
        return _rebuild(outline[1], memory, base).view(torch.bfloat16)
    if tag == _RAGGED:
        return Ragged(_rebuild(outline[1], memory, base), _rebuild(outline[2], memory, base))
    if tag == _OTHER:
        return outline[1]
    items = [_rebuild(item, memory, base) for item in outline[2]]
    return dict(zip(outline[1], items, strict=True)) if tag == _DICT else outline[1](items)


def _receive(sent: Any) -> Any:
    return loans.borrow(sent) if type(sent) is loans.Ticket else sent


def _unpack(container: type | None, keys: Any, columns: list[Any], sent: list[Any]) -> Any:
    memories = list(map(_receive, sent))
    values = [_rebuild(outline, memories[cargo], base) for outline, cargo, base in columns]
    if container is None:
        return values[0]
    return dict(zip(keys, values, strict=True)) if container is dict else container(values)


class Parcel:
    """Unpickling it, which may be done once, gives the batch as it was when this was made."""

    def __init__(self, batch: Any) -> None:
        container = type(batch) if type(batch) in (dict, list) else None
        keys = list(batch) if container is dict else None
        cargos, columns = [narrow := _Cargo()], []
        for value in batch.values() if container is dict else batch if container else [batch]:
            outline = _outline(value, cargo := _Cargo())
            if cargo.size > _NARROW_BYTES and len(cargos) < _MOST_LOANS:
                columns.append((outline, len(cargos), 0))
                cargos.append(cargo)
            else:
                columns.append((outline, 0, narrow.absorb(cargo)))
        self._contents = container, keys, columns, [cargo.send() for cargo in cargos]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._contents


def can_send() -> bool:
    return get_worker_info() is not None and loans.is_available()


# A batch that other code has had in its hands is pickled by torch, a tensor at a time. The rest of
# this file has its data sent through the pool even so, which takes less than half the CPU time.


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
            return _storage_of, (Parcel(whole),)
    return reduce_storage(storage)  # type: ignore[no-untyped-call]


def _column_over(shared: torch.Tensor, offsets: Ints) -> BytesColumn:
    return bytes_over(shared.numpy(), offsets[:-1], offsets[1:])


def _reduce_column(column: BytesColumn) -> Any:
    if can_send():
        with suppress(OSError, MemoryError):
            return Parcel(column).__reduce__()
    offsets = offsets_of(column._ends - column._starts)
    if offsets[-1] < _SHARED_MEMORY_BYTES:
        return column.__reduce__()
    storage = torch_internals.new_shared_storage(int(offsets[-1]))
    shared = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    copy_values([column], shared.numpy(), 0)
    return _column_over, (shared, offsets)


ForkingPickler.register(_PooledStorage, _reduce_storage)
ForkingPickler.register(BytesColumn, _reduce_column)
