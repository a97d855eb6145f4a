"""A folder with a folder of images for each class, listed as torchvision's `ImageFolder` does."""

import os
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import offsets_of
from uringpipe.engine.batch import Batch
from uringpipe.engine.fields import Field
from uringpipe.options import Options
from uringpipe.sources.files import LooseFiles, Parts
from uringpipe.stages.chain import Assembly
from uringpipe.stages.decoders import decoded_fields
from uringpipe.stages.rows import Rows
from uringpipe.storage.network import urls
from uringpipe.storage.paths import PathList, absolute, is_url, not_found
from uringpipe.storage.rules import Rule

_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def _is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _plain_name(path: str) -> str:
    return urls.plain_name(path) if is_url(path) else path


class ImageFolder(LooseFiles):
    KIND = "image_folder"

    def __init__(self, options: Options, image: Field) -> None:
        super().__init__(options, sidecars=())
        self._image = image
        self.classes: list[str] = []
        self._class_starts = np.zeros(1, np.int64)  # the number of each one's first file

    def _images_by_class(self, folder: str) -> dict[str, list[str]]:
        """A class without images is there too, as it would shift the labels after it."""
        found: dict[str, list[str]] = {}
        if not is_url(folder):
            with os.scandir(folder) as entries:
                found = {entry.name: [] for entry in entries if entry.is_dir()}
        # In a bucket, only its files show that a folder is there.
        wants_file = bool if is_url(folder) else _is_image
        rule = Rule(wants_file, hides_folder=lambda _: False, recursive=True, has_shards=False)
        start = len(_plain_name(folder).rstrip("/")) + 1
        for path in self.store.expand(folder, rule):
            name, slash, rest = _plain_name(path)[start:].partition("/")
            if slash:
                images = found.setdefault(name, [])
                if _is_image(rest):
                    images.append(path)
        return found

    def list_files(self, files: Any) -> None:
        folder = absolute(os.fsdecode(files))
        found = self._images_by_class(folder)
        self.classes = sorted(found)
        if not found:
            raise not_found(folder, "No folders of classes in this directory")
        if empty := [name for name in self.classes if not found[name]]:
            cause = f"No images ({', '.join(_SUFFIXES)}) in the classes {empty[:20]} of"
            raise not_found(folder, cause)
        self._class_starts = offsets_of([len(found[name]) for name in self.classes])
        super().list_files(
            PathList(
                path
                for name in self.classes
                for path in sorted(found[name], key=lambda each: os.path.split(_plain_name(each)))
            )
        )

    @property
    def form(self) -> Assembly:
        return Assembly(decoded_fields([self._image]))

    def fill(self, parts: Parts, rows: Rows, batch: Batch) -> None:
        labels = self._class_starts.searchsorted(batch.places()["number"], "right") - 1
        rows.columns = {"image": batch.take_payloads(), "label": torch.from_numpy(labels)}
