"""Chooses the decoder for each kind of spec. A new kind is named here."""

from collections.abc import Callable, Sequence

from uringpipe.engine.fields import Field
from uringpipe.features import EncodedFeature, ImageFeature
from uringpipe.stages.decode import Decoded
from uringpipe.stages.decode_images import decoded_images

# Each is given all the fields, if some are of its kind, and whether they are `rebatch`'s.
DECODERS: dict[type[EncodedFeature], Callable[[Sequence[Field], bool], list[Decoded]]] = {
    ImageFeature: decoded_images,
}


def decoded_fields(fields: Sequence[Field], of_items: bool = False) -> list[Decoded]:
    decoded = []
    for kind, choose in DECODERS.items():
        if any(isinstance(field.encoded, kind) for field in fields):
            decoded += choose(fields, of_items)
    return decoded
