"""Chooses the decoder for each kind of spec. A new kind is named here."""

from collections.abc import Callable, Sequence

from uringpipe.engine.fields import Field
from uringpipe.features import EncodedFeature, ImageFeature
from uringpipe.stages.decode import Decoded
from uringpipe.stages.decode_images import decoded_images

# Each is given all the fields of its kind, and whether they are those of `rebatch`'s items.
DECODERS: dict[type[EncodedFeature], Callable[[Sequence[Field], bool], list[Decoded]]] = {
    ImageFeature: decoded_images,
}


def decoded_fields(fields: Sequence[Field], of_items: bool = False) -> list[Decoded]:
    decoded = []
    for kind, choose in DECODERS.items():
        if own := [field for field in fields if isinstance(field.encoded, kind)]:
            decoded += choose(own, of_items)
    return decoded
