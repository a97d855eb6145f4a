"""How the bytes of a file of many records divide into them."""

from enum import IntEnum

from uringpipe.engine.library import lib


class Framing(IntEnum):
    """The values are the engine's numbers for these containers."""

    TFRECORD = lib.UP_CONTAINER_FRAMES
    TAR = lib.UP_CONTAINER_TAR

    @property
    def frame_bytes(self) -> int:
        """The bytes around each payload. A tar sample's headers are part of its payload."""
        return 16 if self is Framing.TFRECORD else 0

    def stored_names(self, key: str) -> list[str]:
        """The names in a record that a spec's key stands for. The first that is there is read."""
        return [key] if self is Framing.TFRECORD else key.encode().lower().decode().split(";")

    @property
    def noun(self) -> str:
        return "TFRecord file" if self is Framing.TFRECORD else "tar shard"
