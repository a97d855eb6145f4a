"""Notices a mistake that a `default_value` or a `VarLenFeature` would hide.

A key may be rare, or absent from a whole split, and then what stands in for it is right. So an
absent key is an error only where the first records show that the values are stored another way.
"""

import re
import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

from uringpipe.engine import faults
from uringpipe.engine.batch import Batch
from uringpipe.engine.fields import Field
from uringpipe.engine.table import NOT_AN_EXAMPLE, FeatureList
from uringpipe.errors import ParseError, UringpipeError, printable
from uringpipe.sources.native import Fill, Names
from uringpipe.sources.tfrecord.sample import sample
from uringpipe.sources.tfrecord.source import TFRecordSource
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Rows

_SAMPLE_RECORDS = 1000
_EMPTY_EXAMPLE_BYTES = 4  # both maps, with nothing in them
_MOST_WARNINGS = 10


class _Place(NamedTuple):
    key: str
    in_lists: bool


def _shared_start(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((i for i in range(shorter) if one[i] != other[i]), shorter)


def _is_misspelling(key: str, stored: str) -> bool:
    """Whether they differ only in case and punctuation, and by one slip in a word of some length.

    Keys of one family differ in a number or in a single letter, and those are no slips. Nor is
    another consonant, which tends to make another word: "weight" and "height", "xmin" and "ymin".
    """
    if re.findall(r"\d+", key) != re.findall(r"\d+", stored):
        return False
    one, other = (re.sub(r"[\W_]", "", name.casefold()) for name in (key, stored))
    if one == other:
        return True
    start = _shared_start(one, other)
    end = _shared_start(one[start:][::-1], other[start:][::-1])
    changed, original = (name[start : len(name) - end] for name in (one, other))
    is_swap = len(changed) == 2 and changed == original[::-1]
    if not is_swap and max(len(changed), len(original)) > 1:
        return False
    if len(changed) == len(original) == 1 and not {changed, original} <= set("aeiou"):
        return False
    words, stored_words = (set(re.findall(r"[^\W\d_]+", name.casefold())) for name in (key, stored))
    return all(len(word) >= 4 for word in words ^ stored_words)


def _mistake(absent: _Place, unread: Collection[_Place]) -> str | None:
    """`unread` is what the records hold and no spec names."""
    if _Place(absent.key, not absent.in_lists) in unread:
        stored = [] if absent.in_lists else FeatureList()
        return faults.missing_key(absent.key, {absent.key: stored}, absent.in_lists)
    for key in sorted(place.key for place in unread):
        if _is_misspelling(absent.key, key):
            return (
                f"they have {key!r}, which no spec reads. Correct the spelling, or if these are "
                f"two keys, add a spec for {key!r} too"
            )
    return None


def _absence(place: _Place, field: Field, stored: Collection[_Place], records: int) -> str:
    keys = sorted(each.key for each in stored)
    result = "empty" if field.default is None else "its default_value"
    names = faults.nearest(place.key, keys)
    advice = "the nearest stored keys are " if names else "the stored keys include "
    advice += ", ".join(map(repr, names or keys[:20])) or "none"
    return (
        f"None of the first {records:,} records has the key {place.key!r}, so {field.name!r} is "
        f"{result} in each of them; {advice}."
    )


class KeyCheck:
    """Costs nothing unless a pass's first batch lacks a key. Then the first records are sampled."""

    def __init__(
        self, fields: list[Field], source: TFRecordSource, names: Names, context: Context
    ) -> None:
        self._fields = fields
        self._optional = [
            column
            for column, field in enumerate(fields)
            if (field.varying or field.default is not None) and not (field.loose or field.hidden)
        ]
        self._kind = type(source)
        self._files = source.files
        self._storage_options = source.store.options
        self._names = names
        self._is_news = context.is_news
        self._is_checked = False

    def around(self, fill: Fill) -> Fill:
        def checked_fill(rows: Rows, batch: Batch) -> None:
            if batch.rows and not self._is_checked:
                if any(map(batch.lacks, self._optional)) and self._is_news("keys_checked"):
                    self._refuse(self._check(batch))
                self._is_checked = True
            fill(rows, batch)

        return checked_fill if self._optional else fill

    def _stored_as(self, place: _Place) -> set[_Place]:
        return {place._replace(key=name) for name in self._kind.FRAMING.stored_names(place.key)}

    def _refuse(self, mistake: str | None) -> None:
        if mistake:
            self._is_news("keys_checked", False)  # so that the next pass finds it too
            raise ParseError(mistake)

    def _sample(self, files: Any, wanted: set[_Place]) -> tuple[set[_Place], int, bool]:
        """The stored keys, the number of records seen, and whether the first is no Example."""
        stored: set[_Place] = set()
        records = 0
        try:
            for record in sample(
                files, _SAMPLE_RECORDS, self._kind, storage_options=self._storage_options
            ):
                records += 1
                stored.update(_Place(k, isinstance(v, FeatureList)) for k, v in record.items())
                if all(self._stored_as(place) & stored for place in wanted):
                    break
        except ParseError as error:
            return stored, records, not records and NOT_AN_EXAMPLE in str(error)
        except (UringpipeError, OSError):
            pass  # the pass itself reports those
        return stored, records, False

    def _check(self, batch: Batch) -> str | None:
        """Warns of keys that are only absent, or returns what is wrong."""
        places = batch.places()
        path = self._names.path(int(places["file"][0]), 0)
        lacking = [self._fields[column] for column in self._optional if batch.lacks(column)]
        wanted = {_Place(key, field.sequence): field for field in lacking for key in field.keys}
        files = self._files.paths.absolute() if self._files else path
        stored, records, is_malformed = self._sample(files, set(wanted))
        absent = {
            place: field for place, field in wanted.items() if not self._stored_as(place) & stored
        }

        if len(lacking) == len(self._fields) and len(absent) == len(wanted):
            has_no_names = not any(place.key.isprintable() for place in stored)
            has_content = places["size"].min() > _EMPTY_EXAMPLE_BYTES
            if is_malformed or (records and has_no_names and has_content):
                return f"{printable(path)}: its records have none of the keys, and {NOT_AN_EXAMPLE}"
        if not records:
            return None
        named = (_Place(key, field.sequence) for field in self._fields for key in field.keys)
        unread = stored.difference(*map(self._stored_as, named))
        for place in absent:
            if mistake := _mistake(place, unread):
                lead = f"none of the first {records:,} records has the key {place.key!r}"
                return f"{printable(path)}: {lead}; {mistake}"
        for place, field in list(absent.items())[:_MOST_WARNINGS]:
            warnings.warn(_absence(place, field, stored, records), stacklevel=2)
        return None
