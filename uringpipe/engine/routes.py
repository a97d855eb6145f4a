"""Says for each extent of a URL whether the engine fetches it, or reads a local copy."""

import os
from dataclasses import replace

import numpy as np

from uringpipe.engine.extents import Piece
from uringpipe.engine.library import WHOLE, lib
from uringpipe.storage.network import loop
from uringpipe.storage.network.client import Client
from uringpipe.storage.network.listing import Listing
from uringpipe.storage.paths import is_url
from uringpipe.storage.store import Status


class Routes:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._listing = Listing(client)
        self._copies: dict[tuple[str, Status], str] = {}

    def _copy_of(self, url: str, status: Status) -> str | None:
        assert self.client.copies is not None
        return self.client.copies.whole(self.client.name_of(url), status)

    def _copies_of_shards(self, urls: list[str], statuses: list[Status]) -> list[str | None]:
        for key in zip(urls, statuses, strict=True):
            if key not in self._copies and (path := self._copy_of(*key)):
                self._copies[key] = path
        return list(map(self._copies.get, zip(urls, statuses, strict=True)))

    def _copies_of_loose_files(self, urls: list[str]) -> list[str | None]:
        """No snapshot has their versions, so their folders are listed, once in a pass."""
        outcomes = loop.wait(self._listing.outcomes(urls, whole_folders=True))
        return [
            self._copy_of(url, outcome) if isinstance(outcome, Status) else None
            for url, outcome in zip(urls, outcomes, strict=True)
        ]

    def routed(self, piece: Piece) -> tuple[Piece, bool]:
        """The piece with each extent's source set, and whether any of them is to be fetched."""
        extents = piece.extents.copy()
        joined = piece.paths
        places, first, which = np.unique(extents["path"], return_index=True, return_inverse=True)
        paths = [os.fsdecode(joined[at : joined.index(0, at)]) for at in places.tolist()]
        remote = np.flatnonzero(list(map(is_url, paths)))
        sources = np.full(len(paths), lib.UP_SOURCE_LOCAL)
        sources[remote] = lib.UP_SOURCE_REMOTE
        added = bytearray()
        if self.client.copies and len(remote):
            urls = [paths[i] for i in remote.tolist()]
            examples = extents[first[remote]]
            if examples["container"][0] == WHOLE:
                copies = self._copies_of_loose_files(urls)
            else:
                statuses = [Status(*pair) for pair in examples[["file_bytes", "mtime_ns"]].tolist()]
                copies = self._copies_of_shards(urls, statuses)
            for i, path in zip(remote.tolist(), copies, strict=True):
                if path:
                    sources[i] = lib.UP_SOURCE_COPY
                    places[i] = len(joined) + len(added)
                    added += os.fsencode(path) + b"\0"
        extents["source"] = sources[which]
        extents["path"] = places[which]
        fetches = bool((sources == lib.UP_SOURCE_REMOTE).any())
        return replace(piece, extents=extents, paths=joined + added), fetches
