"""All that an engine is told before it starts."""

from dataclasses import dataclass, field
from typing import Any

from uringpipe.engine.library import ffi
from uringpipe.engine.proto_schema import ProtoSchema
from uringpipe.engine.schema import Schema
from uringpipe.plan.plans import Arrangement

BACKENDS = ("auto", "io_uring", "pread")

_SMALLEST_CHUNK_BYTES = 4096
_LARGEST_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Settings:
    """uringpipe.h describes the fields after `arrangement`, under `up_config`."""

    backend: str
    schema: Schema | ProtoSchema | None = None
    arrangement: Arrangement = field(default_factory=Arrangement)

    queue_depth: int
    threads: int
    max_record_bytes: int
    channel_bytes: int
    batch_records: int
    batch_bytes: int = 0
    channel_records: int = 0
    extents_ahead: int = 0
    parts: int = 1
    direct: bool = False
    check_payloads: bool = False
    skip_faults: bool = False
    scan: bool = False
    entry_interval_bytes: int = 0
    helpers: int = 0
    frugal: bool = False

    @property
    def _chunk_bytes(self) -> int:
        """A power of two, such that a full queue of reads fits their quarter of the channel."""
        # In a small part of a shared channel, a full queue of tiny reads would be slower.
        fitting = self.channel_bytes // 4 // (2 if self.frugal else self.queue_depth)
        power = 1 << max(fitting.bit_length() - 1, 0)
        return max(_SMALLEST_CHUNK_BYTES, min(_LARGEST_CHUNK_BYTES, power))

    def native(self) -> Any:
        """An `up_config`. It points into the schema, which must outlive it."""
        values = dict(vars(self))
        del values["backend"], values["arrangement"]
        values.update(vars(self.arrangement))
        values["chunk_bytes"] = self._chunk_bytes
        values["schema"] = self.schema.native if self.schema else ffi.NULL
        return ffi.new("up_config *", values)
