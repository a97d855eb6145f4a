"""The pipe of images that lie in a folder for each class."""

import os
from functools import partial

from typing_extensions import Unpack

from uringpipe.engine.fields import to_field
from uringpipe.features import ImageFeature
from uringpipe.pipes.file_pipe import FilePipe
from uringpipe.pipes.keywords import FileKeywords, lists_options
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.sources.image_folder import ImageFolder
from uringpipe.vision.decoder import check_features

_AS_STORED = ImageFeature()


@lists_options(FileKeywords)
class ImageFolderPipe(FilePipe):
    """Yields `{"image", "label"}` for each image; with a `batch_size`, a dict of two columns.

    `folder` is a path or a URL, with a folder for each class in it. The files, their order and
    their labels are those of torchvision's `ImageFolder`. `image` says how each is decoded.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        image: ImageFeature = _AS_STORED,
        **options: Unpack[FileKeywords],
    ) -> None:
        if not isinstance(image, ImageFeature):
            raise TypeError(f"image must be an ImageFeature(transform=...), not {image!r}")
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"folder must be one path or URL, not {type(folder).__name__}")
        check_features({"image": image})
        source = partial(ImageFolder, image=to_field("image", image))
        ReadingPipe.__init__(self, source, folder, options)

    @property
    def classes(self) -> list[str]:
        """The names of the folders, sorted. A label is a place in this list."""
        assert isinstance(self.producer.source, ImageFolder)
        return list(self.producer.source.classes)
