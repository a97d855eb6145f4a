"""Carries the labels of boxes and keypoints through albumentations, as float32 columns."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.columns.nested import Name

_NO_LABEL = -1
_TEXT = bytes | bytearray | str


def _as_str(text: Any) -> Any:
    return text.decode(errors="surrogateescape") if isinstance(text, bytes | bytearray) else text


class _Codes(dict[Any, int]):
    """Numbers the texts of one record, so that no code depends on what a thread saw before.

    A transform may ask for a text that no box has, and may spell bytes as a string.
    """

    def __init__(self) -> None:
        self.texts: dict[int, Any] = {}

    def __missing__(self, text: Any) -> int:
        code = self.setdefault(_as_str(text), len(self))
        self.texts[code] = _as_str(text)
        return code


class _Column:
    """One field of labels, as numbers and back."""

    def __init__(self, key: Name, values: Any) -> None:
        self._key, self._values = key, values
        is_array = isinstance(values, torch.Tensor | np.ndarray)
        is_flat = is_array and tuple(values.shape[1:]) in ((), (1,))
        self._items = values.reshape(-1).tolist() if is_flat else list(values)
        items = [x.item() if getattr(x, "ndim", None) == 0 else x for x in self._items]
        self._is_whole = all(isinstance(item, int) for item in items) and not (
            is_array and "float" in str(values.dtype)
        )
        self.codes: _Codes | None = None
        # Such labels as a row of keypoints for each box don't fit a column, and only follow it.
        self._is_shown = is_flat or not is_array
        if items and all(isinstance(item, _TEXT) for item in items):
            self.codes = _Codes()
            items = list(map(_as_str, items))
            numbered = {text: self.codes[text] for text in sorted(set(items))}
            items = [numbered[text] for text in items]
        elif not all(isinstance(item, int | float) for item in items):
            self._is_shown, items = False, [_NO_LABEL] * len(items)
        with np.errstate(over="ignore"):
            self.numbers = np.array(items, np.float32)
        self.needs_rows = not self._is_shown or self.numbers.tolist() != items

    def _label_of(self, number: float) -> Any:
        """The label that a transform means by a number that it wrote."""
        if self.codes is None:
            return int(number) if self._is_whole else number
        if number not in self.codes.texts:
            raise ValueError(
                f"a transform set a label of field {self._key!r} to {number:g}, which stands for "
                "no text: take the number from the field's label encoder"
            )
        text = self.codes.texts[int(number)]
        return text if isinstance(self._items[0], str) else text.encode(errors="surrogateescape")

    def restore(self, numbers: list[float], rows: list[int] | None) -> Any:
        values, before = self._values, self.numbers.tolist()
        if not self._is_shown:
            is_array = isinstance(values, torch.Tensor | np.ndarray)
            return values[rows or []] if is_array else [values[row] for row in rows or []]
        if rows is None:
            known = dict(zip(before, self._items, strict=True))
            items = [known[n] if n in known else self._label_of(n) for n in numbers]
        else:
            items = [
                self._items[row] if n == before[row] else self._label_of(n)
                for n, row in zip(numbers, rows, strict=True)
            ]
        if isinstance(values, torch.Tensor):
            return values.new_tensor(items).reshape(-1, *values.shape[1:])
        if isinstance(values, np.ndarray):
            # A changed text may be longer than the array's were.
            dtype = values.dtype.kind if values.dtype.kind in "SU" else values.dtype
            return np.array(items, dtype).reshape(-1, *values.shape[1:])
        return items


def _assign(target: str, keys: Sequence[Name], fields: Sequence[str]) -> dict[str, Name | None]:
    """The key for each column. A label field takes the key of its name, or else the next one."""
    spare = (key for key in keys if key not in fields)
    columns = {name: name if name in keys else next(spare, None) for name in fields}
    columns.update({f"uringpipe_{target}_label_{n}": key for n, key in enumerate(spare)})
    return columns or {f"uringpipe_{target}_no_label": None}


class Labels:
    """The label columns of one record's `target`, which is "bboxes" or "keypoints".

    A last column of row numbers tells which rows are left. Transforms could take it for a label,
    so it is there only if it is asked for, or for what the other columns can't carry.
    """

    def __init__(
        self,
        target: str,
        fields: Mapping[Name, Any],
        label_fields: Sequence[str],
        count: int,
        has_rows: bool,
    ) -> None:
        self._target, self._count = target, count
        self._keys = _assign(target, list(fields), label_fields)
        self._columns = {
            name: _Column(key, fields[key]) for name, key in self._keys.items() if key is not None
        }
        has_rows = has_rows or any(column.needs_rows for column in self._columns.values())
        self._rows = f"uringpipe_{target}_rows" if has_rows else None

    def declare_to(self, compose: Any) -> dict[str, NDArray[np.float32]]:
        """Make these the label fields of a private copy of a Compose, and give its inputs."""
        inputs = {name: np.full(self._count, _NO_LABEL, np.float32) for name in self._keys}
        inputs.update({name: column.numbers for name, column in self._columns.items()})
        if self._rows:
            inputs[self._rows] = np.arange(self._count, dtype=np.float32)
        processor = compose.processors[self._target]
        processor.params.label_fields = list(inputs)
        compose.available_keys.update(inputs)
        if hasattr(processor, "label_manager"):  # the first 2.0 releases have none
            processor.label_manager.metadata[self._target] = {n: self._metadata(n) for n in inputs}
        return inputs

    def _metadata(self, name: str) -> Any:
        """Every column goes in as numbers. Transforms look a text's number up in the encoder."""
        manager = sys.modules["albumentations.core.label_manager"]
        metadata = manager.LabelMetadata(np.ndarray, True, np.dtype(np.float32))
        if name in self._columns and (codes := self._columns[name].codes) is not None:
            metadata.encoder = encoder = manager.LabelEncoder()
            encoder.classes_, encoder.inverse_classes_ = codes, codes.texts
            encoder.is_numerical, encoder.num_classes = False, len(codes)
        return metadata

    def kept_rows(self, result: Any) -> list[int] | None:
        """None if there is no column of row numbers."""
        return [round(row) for row in np.ravel(result[self._rows]).tolist()] if self._rows else None

    def restore(self, result: Any) -> dict[Name, Any]:
        """Each field's labels for the rows that are left."""
        rows = self.kept_rows(result)
        return {
            key: self._columns[name].restore(np.ravel(result[name]).tolist(), rows)
            for name, key in self._keys.items()
            if key is not None
        }
