"""Reads features.json, in each of its spellings, as a list of leaves.

A leaf is a feature that holds no others. Up to TFDS 4.4 a node is `{"type", "content"}`, and since
4.6 it is a protobuf message in JSON. Release 4.5 mixes the two.
"""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from uringpipe.features import NUMBER_DTYPES, DType
from uringpipe.sources.tfds.folder import Folder, described_by, member

FEATURES = "features.json"

_COMPLEX = (torch.complex64, torch.complex128)
_DTYPES: dict[str, DType] = {
    **{str(dtype).removeprefix("torch."): dtype for dtype in (*NUMBER_DTYPES, *_COMPLEX)},
    **dict.fromkeys(("string", "object", "str", "bytes"), bytes),
}
_ABOUT = {"pythonclassname", "description", "valuerange"}
_MOST_NUMBERED_CLASSES = 1 << 20


@dataclass(frozen=True)
class Leaf:
    path: tuple[str, ...]
    lengths: tuple[int, ...] = ()  # of the sequences around it, the outermost first; -1 varies
    kind: str = "Tensor"  # TFDS's name for its class
    dtype: DType = torch.int64
    shape: tuple[int, ...] = ()  # -1 varies. An image's is (height, width, channels)
    encoding: str = "none"  # or "bytes", "zlib" or "image"
    optional: bool = False
    classes: int | None = None  # of a label; 0 if the number isn't stated
    obstacle: str | None = None  # why it can't be decoded

    @property
    def name(self) -> str:
        return "/".join(self.path)

    @property
    def file_stem(self) -> str:
        """What the names of the files that describe this feature start with."""
        return "-".join(part.replace("/", ".") for part in self.path)


def _open_node(node: dict[str, Any]) -> tuple[str, dict[str, Any], bool]:
    """A node's class, its content, and whether that is a protobuf message."""
    if "type" in node:
        name = node["type"]
        content = node["content"]
        is_message = bool(node.get("proto_cls"))
        content = json.loads(content) if isinstance(content, str) else content
    else:
        name = member(node, "python_class_name", "")
        is_message = True
        held = (value for key, value in node.items() if key.replace("_", "").lower() not in _ABOUT)
        content = next(held, {})
        if wrapped := member(node, "json_feature"):
            content = json.loads(wrapped["json"])
            is_message = False
    if not name:
        raise ValueError("a feature doesn't name its class")
    return name.rpartition(".")[2], content, is_message


def _size(size: Any) -> int:
    if size is not None and int(size) < -1:
        raise ValueError(f"{size} is no size")
    return -1 if size is None else int(size)


def _typed(leaf: Leaf, content: dict[str, Any], dtype: str = "", shape: Any = ()) -> Leaf:
    shape = content.get("shape", shape)
    sizes = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
    leaf = replace(leaf, shape=tuple(map(_size, sizes)))
    if (dtype := content.get("dtype", dtype)) not in _DTYPES:
        return replace(leaf, obstacle=f"its dtype is {dtype!r}")
    return replace(leaf, dtype=_DTYPES[dtype])


def _tensor(leaf: Leaf, content: dict[str, Any]) -> Leaf:
    encoding = member(content, "encoding", "").lower() or "none"
    leaf = replace(_typed(leaf, content), encoding=encoding, optional=bool(content.get("optional")))
    if encoding not in ("none", "bytes", "zlib") or (encoding != "none" and leaf.dtype is bytes):
        return replace(leaf, obstacle=f"its encoding is {encoding!r}")
    if encoding == "none" and leaf.dtype in _COMPLEX:
        return replace(leaf, obstacle="complex numbers can be stored only as bytes")
    return leaf


def _image(leaf: Leaf) -> Leaf:
    leaf = replace(leaf, encoding="image")
    if len(leaf.shape) != 3 or leaf.shape[2] > 4 or 0 in leaf.shape[:2]:
        return replace(leaf, obstacle=f"its shape {leaf.shape} is not that of one still image")
    if leaf.dtype not in (torch.uint8, torch.uint16) and (leaf.dtype, leaf.shape[2]) != (
        torch.float32,
        1,
    ):
        return replace(leaf, obstacle=f"it is an image of {leaf.dtype} with the shape {leaf.shape}")
    # TensorFlow takes 0 channels to mean those of the file.
    return replace(leaf, shape=(*leaf.shape[:2], leaf.shape[2] or -1))


def _text(leaf: Leaf, content: dict[str, Any]) -> Leaf:
    if content.get("use_encoder"):  # the first releases could store text as token ids
        return replace(leaf, shape=(-1,))
    # features.json doesn't say which texts are optional, and TFDS leaves out no others.
    return replace(leaf, dtype=str, optional=True)


def _leaf(leaf: Leaf, content: dict[str, Any]) -> Leaf:
    match leaf.kind:
        case "Audio" if member(content, "lazy_decode"):
            return replace(leaf, dtype=bytes)
        case "Tensor" | "Scalar" | "Audio":
            return _tensor(leaf, content)
        case "ClassLabel":
            return replace(leaf, classes=int(member(content, "num_classes", 0)))
        case "Text":
            return _text(leaf, content)
        case "BBoxFeature":
            return replace(leaf, dtype=torch.float32, shape=(4,))
        case "Image":
            return _image(_typed(leaf, content, "uint8", (-1, -1, 3)))
        case "LabeledImage":
            classes = content.get("labels") or member(content.get("label", {}), "num_classes", 0)
            return replace(
                _image(_typed(leaf, content, "uint8", (-1, -1, 1))), classes=int(classes)
            )
        case "Video":
            video = _typed(leaf, content, "uint8", (-1, -1, -1, 3))
            return _image(
                replace(video, lengths=(*leaf.lengths, video.shape[0]), shape=video.shape[1:])
            )
    return replace(leaf, obstacle="only the code that defines that class knows how")


def _leaves(
    node: dict[str, Any], path: tuple[str, ...], lengths: tuple[int, ...]
) -> Iterator[Leaf]:
    kind, content, is_message = _open_node(node)
    match kind:
        case "FeaturesDict":
            for name, child in (content.get("features", {}) if is_message else content).items():
                yield from _leaves(child, (*path, name), lengths)
        case "Sequence" | "Dataset":
            yield from _leaves(content["feature"], path, (*lengths, _size(content.get("length"))))
        case "Translation":
            for language in content["languages"]:
                yield _text(Leaf((*path, str(language)), lengths, "Text"), content)
        case "TranslationVariableLanguages":
            for name in ("language", "translation"):
                yield Leaf((*path, name), (*lengths, -1), "Text", str)
        case _ if not path:
            raise ValueError(f"its outermost feature, of class {kind!r}, names no others")
        case _:
            yield _leaf(Leaf(path, lengths, kind), content)


def read_leaves(folder: Folder) -> list[Leaf] | None:
    """None if the folder has no features.json, as before TFDS 4."""
    if (data := folder.read(FEATURES)) is None:
        return None
    with described_by(folder.file(FEATURES)):
        if not (leaves := list(_leaves(json.loads(data), (), ()))):
            raise ValueError("it names no features")
        return leaves


def stored_names(folder: Folder, leaf: Leaf) -> list[str] | None:
    name = f"{leaf.file_stem}.labels.txt"
    with described_by(folder.file(name)):
        if (data := folder.read(name)) is None:
            return None
        lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")
        names = list(filter(None, map(str.strip, lines)))
        if leaf.classes and len(names) != leaf.classes:
            raise ValueError(
                f"it names {len(names):,} classes, and {FEATURES} says that there are "
                f"{leaf.classes:,}. Give it a line for each, or remove it to call them by number"
            )
        return names


def class_names(folder: Folder, leaves: list[Leaf]) -> dict[str, list[str]]:
    """Classes that were given no names are called by their numbers, as in TFDS."""
    names = {}
    for leaf in leaves:
        if leaf.classes is not None:
            count = leaf.classes if leaf.classes <= _MOST_NUMBERED_CLASSES else 0
            if found := stored_names(folder, leaf) or list(map(str, range(count))):
                names[leaf.name] = found
    return names


def noted_image(folder: Folder, leaf: Leaf) -> Leaf | None:
    """An image as the file that releases before TFDS 4 wrote for each describes it."""
    with suppress(ValueError, TypeError, AttributeError):
        if (data := folder.read(f"{leaf.file_stem}.image.json")) is not None:
            return _image(_typed(leaf, json.loads(data), str(leaf.dtype).removeprefix("torch.")))
    return None
