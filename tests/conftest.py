import functools
import gc
import json
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import uringpipe as up
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.settings import Settings

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Many tests collect garbage, and each would otherwise walk all that torch has imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("URINGPIPE_CACHE", str(folder))
    return folder


@functools.cache
def ring_refusal():
    with tempfile.NamedTemporaryFile() as empty:
        try:
            list(up.RecordPipe(empty.name, backend="io_uring", index=False))
        except up.UringpipeError as error:
            return str(error)
    return None


@pytest.fixture(params=["io_uring", "pread"])
def backend(request, monkeypatch):
    if request.param == "io_uring" and ring_refusal():
        pytest.skip(ring_refusal())
    monkeypatch.setenv("URINGPIPE_BACKEND", request.param)
    return request.param


@pytest.fixture
def engine_config(monkeypatch):
    """Fields of `up_config` to force, for tiny buffers and injected faults."""
    forced, original = {}, Settings.native

    def native(settings):
        config = original(settings)
        for name, value in forced.items():
            setattr(config, name, value)
        return config

    monkeypatch.setattr(Settings, "native", native)
    return forced


def _implementations(part, names):
    @pytest.fixture(params=names, name=part)
    def each(request):
        select = getattr(lib, f"up_{part}_select")
        if not select(request.param.encode()):
            pytest.skip(f"no {request.param} in this build or on this CPU")
        yield request.param
        select(ffi.NULL)

    return each


crc32c = _implementations("crc32c", ["portable", "sse4.2", "vpclmulqdq", "armv8"])
varints = _implementations("varints", ["portable", "avx2", "avx512"])
inflate = _implementations("inflate", ["zlib", "isa-l"])


@pytest.fixture
def corpus_folder():
    """Real files from other tools. CI has them, so there a skip would hide that no test ran."""
    if not (folder := os.environ.get("URINGPIPE_CORPUS")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("URINGPIPE_CORPUS is not set")
    return Path(folder)


@pytest.fixture
def corpus(corpus_folder):
    expected = json.loads((corpus_folder / "expected.json").read_text())
    return {corpus_folder / name: facts for name, facts in expected.items()}
