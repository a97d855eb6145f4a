"""Finds the driver for a URL. A process keeps one for each server, as fsspec itself does.

The drivers for S3, GCS, Azure, the Hub and HTTP take the address and the credentials from their
fsspec file system, and make their own requests. Its `cat_file` and `ls` would hide which range of
which version has come, keep listings, and retry unseen.
"""

import os
import threading
from collections.abc import Mapping
from typing import Any

from uringpipe.errors import import_extra, printable
from uringpipe.storage.network import failures
from uringpipe.storage.network.azure import AzureDriver
from uringpipe.storage.network.driver import Driver
from uringpipe.storage.network.gcs import GcsDriver
from uringpipe.storage.network.http import HttpDriver
from uringpipe.storage.network.hub import HubDriver
from uringpipe.storage.network.loop import in_thread
from uringpipe.storage.network.s3 import S3Driver
from uringpipe.storage.network.urls import Url

_KINDS: dict[str, type[Driver]] = {
    "s3fs": S3Driver,
    "gcsfs": GcsDriver,
    "adlfs.spec": AzureDriver,
    "huggingface_hub": HubDriver,
    "fsspec.implementations.http": HttpDriver,
}
_PACKAGES = {
    **dict.fromkeys(("s3", "s3a"), "s3fs"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("http", "https"), "aiohttp"),
    **dict.fromkeys(("abfs", "az"), "adlfs"),
    "hf": "huggingface_hub",
}

# A forked child keeps its parent's too. Collecting those would close the parent's connections.
_drivers: dict[tuple[int, str, str], Driver] = {}
_locks: dict[tuple[int, str, str], threading.Lock] = {}


def _kind_of(system: type, url: Url) -> type[Driver]:
    if url.server == "hf://buckets":  # which have no commits
        return Driver
    # By the class's own module: a subclass from elsewhere may read in its own way.
    module = system.__module__
    return _KINDS.get(module) or _KINDS.get(module.partition(".")[0], Driver)


def _connect(url: Url, options: Mapping[str, Any]) -> Driver:
    fsspec = import_extra("fsspec", "remote")
    try:
        system = fsspec.get_filesystem_class(url.protocol)
    except ImportError as error:
        package = _PACKAGES.get(url.protocol)
        advice = f"install {package}" if package else str(error)
        message = f"{url.protocol}:// URLs need a driver that is missing: {advice}."
        raise ModuleNotFoundError(message, name=package) from error
    except ValueError:
        raise ValueError(f"fsspec has no driver for the URL {printable(str(url))}") from None
    try:
        if url.before or url.after.startswith("::"):
            return Driver(fsspec.core.url_to_fs(str(url), **options)[0], url)
        kind = _kind_of(system, url)
        names = system.protocol
        given: dict[str, Any] = {}
        for name in [names] if isinstance(names, str) else names:
            given |= fsspec.config.conf.get(name, {})
        given |= system._get_kwargs_from_urls(url.main) | dict(options)
        return kind(kind.system_for(system, given | {"skip_instance_cache": True}), url)
    except ImportError:
        raise
    except Exception as error:
        failure = failures.to_error(error, str(url), options)
    raise failure


async def driver_for(path: str, options: Mapping[str, Any], options_text: str) -> Driver:
    url = Url.of(path)
    # fsspec gives a file system other options if its URL names a version.
    server = f"{url.server}?" if "?versionid=" in path.lower() else url.server
    key = os.getpid(), server, options_text

    def connect() -> Driver:
        with _locks.setdefault(key, threading.Lock()):
            if key not in _drivers:
                _drivers[key] = _connect(url, options)
            return _drivers[key]

    # Some drivers make requests as they start, and would wait for the loop from inside it.
    return _drivers.get(key) or await in_thread(connect)
