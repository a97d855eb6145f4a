"""Notices a misspelt key whose absence is no error, because its spec has something to stand in."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from uringpipe.engine import faults
from uringpipe.engine.batch import Batch
from uringpipe.engine.fields import Field
from uringpipe.engine.table import FeatureList
from uringpipe.errors import UringpipeError
from uringpipe.sources.native import Fill, Names
from uringpipe.sources.tfrecord.sample import sample
from uringpipe.stages.rows import Rows
from uringpipe.storage.file_set import FileSet

_SAMPLE_RECORDS = 1000


def _has(record: dict[str, Any], field: Field) -> bool:
    return field.key in record and isinstance(record[field.key], FeatureList) == field.sequence


def _describe(field: Field, stored: dict[str, Any], records: int) -> str:
    result = "empty" if field.default is None else "its default_value"
    if field.key in stored:
        advice = faults.missing_key(field.key, stored, field.sequence)
    else:
        names = faults.nearest(field.key, stored)
        advice = "the nearest stored keys are " if names else "the stored keys include "
        advice += ", ".join(map(repr, names or sorted(stored)[:20])) or "none"
    return (
        f"None of the first {records:,} records has the key {field.key!r}, so {field.name!r} is "
        f"{result} in each of them; {advice}."
    )


class KeyCheck:
    """Costs nothing unless a pass's first batch lacks a key. Then the first records are sampled."""

    def __init__(
        self,
        fields: list[Field],
        is_news: Callable[[str], bool],
        names: Names,
        files: FileSet | None,
        storage_options: Any,
    ) -> None:
        self._storage_options = storage_options
        self._optional = {
            column: field
            for column, field in enumerate(fields)
            if (field.varying or field.default is not None) and not (field.loose or field.hidden)
        }
        self._is_news, self._names, self._files = is_news, names, files

    def around(self, fill: Fill) -> Fill:
        def checked_fill(rows: Rows, batch: Batch) -> None:
            if self._optional and batch.rows:
                optional, self._optional = self._optional, {}
                if any(map(batch.lacks, optional)) and self._is_news("keys_checked"):
                    self._warn(list(optional.values()), batch)
            fill(rows, batch)

        return checked_fill if self._optional else fill

    def _warn(self, absent: list[Field], batch: Batch) -> None:
        first_file = self._names.path(int(batch.places()["file"][0]), 0)
        stored: dict[str, Any] = {}
        records = 0
        with suppress(UringpipeError, OSError):  # the pass itself reports those
            for record in sample(
                self._files.paths.absolute() if self._files else first_file,
                _SAMPLE_RECORDS,
                storage_options=self._storage_options,
            ):
                records += 1
                stored.update(record)
                if not (absent := [field for field in absent if not _has(record, field)]):
                    break
        for field in {field.key: field for field in absent if records}.values():
            warnings.warn(_describe(field, stored, records), stacklevel=2)
