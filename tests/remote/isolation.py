"""Keeps every driver on loopback, with dummy credentials, and has them trust the tests' servers."""

import functools
import os
import socket
import ssl
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme

_NOWHERE = "http://127.0.0.1:9"

# With these, no driver looks for an address, a key or a role anywhere else.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": _NOWHERE,
    "AWS_ACCESS_KEY_ID": "unused-key-id",
    "AWS_SECRET_ACCESS_KEY": "unused-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "1",
    "STORAGE_EMULATOR_HOST": _NOWHERE,
    "FETCH_RAW_TOKEN_EXPIRY": "false",  # or gcsfs asks Google about a token
    "CLOUDSDK_CONFIG": os.devnull,
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",  # and not a managed identity
    "AZURE_POD_IDENTITY_AUTHORITY_HOST": _NOWHERE,
    "HF_ENDPOINT": _NOWHERE,
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
    "HF_TOKEN_PATH": os.devnull,
    "no_proxy": "127.0.0.1,localhost",
}
_INHERITED = (
    "AWS_",
    "AZURE_",
    "CLOUDSDK_",
    "GCE_",
    "GCSFS_",
    "GOOGLE_",
    "HF_",
    "HUGGING",
    "FSSPEC_",
)


@functools.cache
def _authority():
    authority, folder = trustme.CA(), tempfile.TemporaryDirectory(prefix="uringpipe-")
    authority.cert_pem.write_to_path(path := Path(folder.name, "authority.pem"))
    return authority, path, folder


@functools.cache
def server_context():
    from aiohttp import connector

    authority, context = _authority()[0], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "localhost").configure_cert(context)
    # aiohttp reads SSL_CERT_FILE when it is imported, which another test may have done.
    authority.configure_trust(connector._SSL_CONTEXT_VERIFIED)
    return context


def _only_loopback(function, host_in):
    def checked(*arguments, **options):
        host = host_in(*arguments, **options)
        assert host in (None, "127.0.0.1", "::1", "localhost"), f"a driver looked for {host}"
        return function(*arguments, **options)

    return checked


@contextmanager
def isolated():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_INHERITED) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in {**ENVIRONMENT, "SSL_CERT_FILE": str(_authority()[1])}.items():
            patch.setenv(name, value)
        # huggingface_hub too reads its variables when it is imported.
        if constants := sys.modules.get("huggingface_hub.constants"):
            for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET"):
                patch.setattr(constants, name, True)
            patch.setattr(constants, "HF_HUB_OFFLINE", False)
            patch.setattr(constants, "HF_TOKEN_PATH", os.devnull)
        look_up = _only_loopback(socket.getaddrinfo, lambda host, *_, **__: host)
        connect = _only_loopback(
            socket.socket.connect, lambda _, to: to[0] if isinstance(to, tuple) else None
        )
        patch.setattr(socket, "getaddrinfo", look_up)
        patch.setattr(socket.socket, "connect", connect)
        yield
