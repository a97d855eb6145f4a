"""Decodes a few of a key's images, to learn what a spec must keep."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from uringpipe.engine import sniff
from uringpipe.errors import ParseError
from uringpipe.vision import decode_image

_DECODED_OF_A_KIND = 16
_PNG_KIND = slice(24, 26)  # its bits a value, and its colour type
_PNG_GRAY = b"\x00"
_PNG_PALETTE = b"\x03"


class Stored(NamedTuple):
    height: int
    width: int
    channels: int
    dtype: str


class Images:
    """Those of one key."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[str | None, bytes], list[bytes]] = defaultdict(list)

    def add(self, value: bytes) -> None:
        name = sniff.image_format(value[:16])
        kept = self._kinds[name, value[_PNG_KIND] if name == "PNG" else b""]
        if name and len(kept) < _DECODED_OF_A_KIND:
            kept.append(value)

    @property
    def formats(self) -> set[str | None]:
        """None stands for a value that is no image."""
        return {name for name, _ in self._kinds}

    @property
    def has_palettes(self) -> bool:
        return any(kind[1:] == _PNG_PALETTE for _, kind in self._kinds)

    @property
    def are_gray_or_indexed_pngs(self) -> bool:
        return all(kind[1:] in (_PNG_GRAY, _PNG_PALETTE) for _, kind in self._kinds)

    @cached_property
    def _decoded(self) -> list[Stored | None]:
        """None for one that needs a library which is missing. The undecodable are left out."""
        found: list[Stored | None] = []
        for value in (value for values in self._kinds.values() for value in values):
            try:
                pixels = decode_image(value, mode="unchanged", layout="hwc").numpy()
                found.append(Stored(*pixels.shape, pixels.dtype.name))  # type: ignore[call-arg]
            except ParseError:
                pass
            except ModuleNotFoundError:
                found.append(None)
        return found

    @property
    def stored(self) -> list[Stored]:
        return list(filter(None, self._decoded))

    @property
    def are_undecodable(self) -> bool:
        return not self._decoded

    @property
    def are_measurements(self) -> bool:
        """Whether some have more bits or bands than a photograph, or may have."""
        is_deep = any(each.dtype != "uint8" or each.channels > 4 for each in self.stored)
        has_bands = "TIFF" in self.formats and any(each.channels in (2, 4) for each in self.stored)
        return is_deep or has_bands or ("TIFF" in self.formats and None in self._decoded)

    @property
    def have_alpha(self) -> bool:
        return {each.channels for each in self.stored} in ({2}, {4})

    def describe(self) -> str:
        """As in "30-40 x 50 x 3 uint8"."""
        if not self.stored:
            return ""
        *sizes, dtypes = zip(*self.stored, strict=True)
        spans = ("-".join(map(str, sorted({min(each), max(each)}))) for each in sizes)
        return f"{' x '.join(spans)} {' and '.join(sorted(set(dtypes)))}"
