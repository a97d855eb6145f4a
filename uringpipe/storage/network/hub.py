"""Repositories of the Hugging Face Hub, with huggingface_hub's address and token.

The Hub limits requests, and its file system makes several for each read. So a pass asks for a
repository's commit once, and what a commit holds is never asked twice, as it can't change.
"""

import asyncio
import errno
import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

from uringpipe.errors import CHANGED, import_extra, printable
from uringpipe.storage.network import web
from uringpipe.storage.network.attempts import Attempts, Pulse
from uringpipe.storage.network.driver import Driver, Entries, version_of
from uringpipe.storage.network.loop import in_thread
from uringpipe.storage.network.urls import Url
from uringpipe.storage.paths import not_found
from uringpipe.storage.store import Status

_NAME = re.compile(
    r"hf://(?:(datasets|spaces|kernels|models)/|(?!(?:datasets|spaces|kernels|models)/))([^/@]+/[^/@]+)"
    r"(?:@(refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?:/(.*))?",
    re.DOTALL,
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_NEXT_PAGE = re.compile(r'<([^>]*)>\s*;\s*rel="next"')

_MOST_COMMITS = 256
_PATHS_AT_ONCE = 100
# A folder is listed once this many of its files have been asked about.
_LEAST_FOR_LISTING = 4


@dataclass
class _Commit:
    """What is known of it. Paths are within the repository; those of folders end with a slash."""

    api: str  # a URL, with {} for what is asked
    download: str  # the URL of its root
    paths: Entries = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)
    folders: dict[tuple[str, bool], Entries] = field(default_factory=dict)  # by depth too
    wanted: dict[str, None] = field(default_factory=dict)  # what waits to be asked about
    asked: Counter[str] = field(default_factory=Counter)  # files in each folder
    locks: dict[object, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    def learn(self, items: list[dict[str, Any]]) -> Entries:
        found: Entries = {}
        for item in items:
            if item["type"] == "file":
                found[item["path"]] = Status(item["size"], version_of(item["oid"]))
            else:
                found[item["path"] + "/"] = None
        self.paths |= found
        return found

    def knows(self, path: str) -> bool:
        is_listed = (path[: path.rfind("/") + 1], False) in self.folders
        return is_listed or path in self.paths or f"{path}/" in self.paths or path in self.absent


class HubDriver(Driver):
    def __init__(self, system: Any, url: Url) -> None:
        super().__init__(system, url)
        if import_extra("huggingface_hub.constants", "remote").HF_HUB_OFFLINE:
            raise OSError(errno.EIO, "HF_HUB_OFFLINE is set")
        import_extra("aiohttp", "remote")
        http = import_extra("fsspec", "remote").get_filesystem_class("http")
        self._http = http(client_kwargs=web.session_options(), skip_instance_cache=True)
        self._headers = self._login()
        self._redirects = web.Redirects()
        self._commit = lru_cache(_MOST_COMMITS)(self._new_commit)
        self._pinning: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _login(self) -> dict[str, str]:
        build = import_extra("huggingface_hub.utils", "remote").build_hf_headers
        return dict(build(token=self.system.token, library_name="uringpipe"))

    def _new_commit(self, kind: str, name: str, commit: str) -> _Commit:
        root = self.system.endpoint
        page = name if kind == "models" else f"{kind}/{name}"
        return _Commit(
            f"{root}/api/{kind}/{name}/{{}}/{commit}", f"{root}/{page}/resolve/{commit}/"
        )

    async def _api(
        self, attempts: Attempts, url: str, asked: str, form: Any = None
    ) -> tuple[Any, str | None]:
        """An answer, and the URL of its next page."""

        async def request(_: Pulse) -> tuple[Any, str | None]:
            session = await self._http.set_session()
            method = "POST" if form else "GET"
            async with await web.ask(
                session, method, asked, headers=self._headers, data=form
            ) as answer:
                await web.raise_for_status(answer)
                more = _NEXT_PAGE.search(answer.headers.get("link", ""))
                return await answer.json(content_type=None), more[1] if more else None

        return await self._try(attempts, url, request, silence=1)

    async def _locate(self, attempts: Attempts, url: str) -> tuple[_Commit, str]:
        """The commit that this pass reads, and the URL's path in it."""
        if not (parts := _NAME.fullmatch(url)):
            raise not_found(
                printable(url), "This names no repository, as hf://datasets/OWNER/NAME does"
            )
        kind = parts[1] or "models"
        name = quote(parts[2])
        revision = unquote(parts[3] or "main")
        if not _COMMIT.fullmatch(revision):
            asked = f"{self.system.endpoint}/api/{kind}/{name}/revision/{quote(revision, safe='')}"
            async with self._pinning[asked]:
                if asked not in attempts.pins:
                    self._headers = await in_thread(self._login)  # a token may have been renewed
                    answer, _ = await self._api(attempts, url, f"{asked}?expand=sha")
                    attempts.pins[asked] = answer["sha"]
            revision = attempts.pins[asked]
        return self._commit(kind, name, revision), parts[4] or ""

    async def _list(
        self,
        attempts: Attempts,
        url: str,
        commit: _Commit,
        folder: str,
        deep: bool,
        most: int | None,
    ) -> Entries | None:
        async with commit.locks[folder]:
            if (folder, deep) not in commit.folders:
                below = f"/{quote(folder[:-1], safe='')}" if folder else ""
                asked: str | None = (
                    f"{commit.api.format('tree')}{below}?recursive={str(deep).lower()}"
                )
                found: Entries = {}
                while asked:
                    if most is not None and len(found) > most:
                        return None
                    items, asked = await self._api(attempts, url, asked)
                    found |= {path[len(folder) :]: s for path, s in commit.learn(items).items()}
                commit.folders[folder, deep] = found
        return commit.folders[folder, deep]

    async def entries(
        self, attempts: Attempts, folder: str, deep: bool, prefix: str, most: int | None
    ) -> Entries | None:
        commit, path = await self._locate(attempts, folder)
        return await self._list(
            attempts, folder, commit, path and path.rstrip("/") + "/", deep, most
        )

    async def _ask_about(self, attempts: Attempts, url: str, commit: _Commit, path: str) -> None:
        """Those who wait for one request share the next."""
        folder = path[: path.rfind("/") + 1]
        commit.wanted[path] = None
        async with commit.locks[None]:
            if not commit.knows(path) and commit.asked[folder] >= _LEAST_FOR_LISTING:
                with suppress(FileNotFoundError):
                    await self._list(attempts, url, commit, folder, False, None)
            if not commit.knows(path):
                paths = {path, *islice(commit.wanted, _PATHS_AT_ONCE - 1)}
                asked = commit.api.format("paths-info")
                items, _ = await self._api(attempts, url, asked, {"paths": sorted(paths)})
                found = commit.learn(items)
                commit.absent |= paths - found.keys()
                commit.asked[folder] += 1
                commit.wanted = {other: None for other in commit.wanted if other not in paths}
            commit.wanted.pop(path, None)

    async def _status(self, attempts: Attempts, url: str, commit: _Commit, path: str) -> Status:
        is_folder = not path or path.endswith("/")
        if not is_folder and not commit.knows(path):
            await self._ask_about(attempts, url, commit, path)
        if is_folder or f"{path}/" in commit.paths:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), printable(url))
        if (status := commit.paths.get(path)) is None:
            raise not_found(printable(url))
        return status

    async def status(self, attempts: Attempts, url: str) -> Status:
        return await self._status(attempts, url, *await self._locate(attempts, url))

    async def read(
        self, attempts: Attempts, url: str, start: int, stop: int, status: Status | None
    ) -> tuple[bytes, Status]:
        commit, path = await self._locate(attempts, url)
        known = await self._status(attempts, url, commit, path)
        if status not in (None, known):
            raise OSError(errno.ESTALE, CHANGED, printable(url))
        if not (wanted := range(start, min(stop, known.size))):
            return b"", known

        async def request(pulse: Pulse) -> tuple[bytes, Status]:
            session = await self._http.set_session()
            headers = web.with_range(self._headers, wanted)
            asked = commit.download + quote(path)
            async with await self._redirects.get(session, asked, headers=headers) as answer:
                return await web.range_in(answer, wanted, known, pulse, known.mtime_ns)

        return await self._try(attempts, url, request)
