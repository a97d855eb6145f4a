"""The one walk over nested fields. A field's name joins the keys that lead to it, as in "a/b"."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

Name = str | int  # an integer is an index into a tuple

MAPPINGS = (dict, Mapping)  # the first is far quicker to test for
CONTAINERS = (Mapping, list, tuple)


def _joined(outer: Name | None, key: Any) -> Name:
    name: Name = key if outer is None else f"{outer}/{key}"
    return name


def _items(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, MAPPINGS) else enumerate(container)


def is_within(name: Name, outer: Name) -> bool:
    """Whether the name is `outer`, or that of a field inside it."""
    return name == outer or str(name).startswith(f"{outer}/")


def rebuilt(container: Any, values: Iterable[Any]) -> Any:
    """A mapping, a list or a tuple of the same type, with these values in place of its own."""
    if not isinstance(container, MAPPINGS):
        kind = type(container)
        return kind(*values) if hasattr(container, "_fields") else kind(values)
    items = dict(zip(container, values, strict=True))
    if type(container) is dict or not isinstance(container, MutableMapping):
        return items
    # A copy keeps attributes, such as a tokenizer's. Not every one has a dict of its own, though.
    is_shallow = not isinstance(container, dict) and not hasattr(container, "__copy__")
    changed = copy.deepcopy(container) if is_shallow else copy.copy(container)
    for key, value in items.items():
        changed[key] = value
    return changed


def leaves(
    value: Any, enters: type | tuple[type, ...] = Mapping, name: Name | None = None
) -> Iterator[tuple[Any, Any]]:
    """Each field that isn't one of the containers in `enters`, after its name."""
    if not isinstance(value, enters):
        yield name, value
        return
    for key, inner in _items(value):
        if isinstance(inner, enters):
            yield from leaves(inner, enters, _joined(name, key))
        else:
            yield _joined(name, key), inner


def map_leaves(
    change: Callable[[Any, Any], Any],
    value: Any,
    enters: type | tuple[type, ...] = Mapping,
    name: Name | None = None,
) -> Any:
    """The same containers, holding `change(name, leaf)` for each of the `leaves`."""
    if not isinstance(value, enters):
        return change(name, value)
    changed = [
        map_leaves(change, inner, enters, _joined(name, key)) for key, inner in _items(value)
    ]
    return rebuilt(value, changed)


def as_dicts(value: Any) -> Any:
    """With a plain dict in place of each mapping."""
    return {k: as_dicts(v) for k, v in value.items()} if isinstance(value, Mapping) else value


def _path(record: Any, name: Name) -> list[Any] | None:
    """The keys that lead to a field. A key may itself hold a "/", and then the longest wins."""
    if isinstance(record, tuple | list):
        first, _, rest = str(name).partition("/")
        if not (first.removeprefix("-").isdecimal() and -len(record) <= int(first) < len(record)):
            return None
        inner = _path(record[int(first)], rest) if rest else []
        return None if inner is None else [int(first), *inner]
    if not isinstance(record, Mapping):
        return None
    if name in record:
        return [name]
    outer = name if isinstance(name, str) else ""
    while outer := outer.rpartition("/")[0]:
        if outer in record and (inner := _path(record[outer], str(name)[len(outer) + 1 :])):
            return [outer, *inner]
    return None


def _found(record: Any, name: Name) -> list[Any]:
    if path := _path(record, name):
        return path
    if isinstance(record, Mapping):
        names = [each for each, _ in leaves(record)]
        raise KeyError(f"the record has no field {name!r}; its fields are {names}")
    if isinstance(record, tuple | list) and isinstance(name, int):
        raise IndexError(f"the record has no field {name}: it has {len(record)} fields")
    raise TypeError(
        f"field {name!r} can't be taken from a {type(record).__name__}: a dict takes a key, and "
        "a tuple an index, such as 1 for FilePipe's data"
    )


def has(record: Any, name: Name) -> bool:
    return _path(record, name) is not None


def get(record: Any, name: Name) -> Any:
    """A field of a record, or of a batch."""
    for key in _found(record, name):
        record = record[key]
    return record


def _replaced(record: Any, path: list[Any], value: Any) -> Any:
    if not path:
        return value
    key, *rest = path
    if isinstance(record, Mapping):
        return {**record, key: _replaced(record[key], rest, value)}
    items = list(record)
    items[key] = _replaced(items[key], rest, value)
    return rebuilt(record, items)


def updated(record: Any, changes: Mapping[Any, Any]) -> Any:
    """A copy with other values for some of its fields. The record itself stays as it is."""
    for name, value in changes.items():
        record = _replaced(record, _found(record, name), value)
    return record


def from_paths(fields: Iterable[tuple[Iterable[str], Any]]) -> dict[str, Any]:
    """Nested dicts that hold each value under its keys."""
    root: dict[str, Any] = {}
    for (*outer, last), value in fields:
        place = root
        for key in outer:
            place = place.setdefault(key, {})
        place[last] = value
    return root
