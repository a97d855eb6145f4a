"""Writes WebDataset shards, and reads them with the `webdataset` package."""

import io
import tarfile

import pytest


def archive(members, format=tarfile.PAX_FORMAT, mtime=0):
    """The bytes of a tar of (name, data) pairs. A `TarInfo` stands for a member without data."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format) as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
                continue
            info = tarfile.TarInfo(member[0])
            info.size, info.mtime = len(member[1]), mtime
            tar.addfile(info, io.BytesIO(member[1]))
    return out.getvalue()


def members_of(samples):
    return [
        (f"{sample['__key__']}.{suffix}", data)
        for sample in samples
        for suffix, data in sample.items()
        if suffix != "__key__"
    ]


def write_shard(path, samples, **how):
    path.write_bytes(archive(members_of(samples), **how))
    return path


def numbered(start, stop, size=700):
    """Samples of three members, which differ in their sizes."""
    return [
        {
            "__key__": f"{n:06d}",
            "bin": bytes([1 + n % 255]) * (n * 37 % size),
            "cls": b"%d" % n,
            "txt": f"caption {n}".encode(),
        }
        for n in range(start, stop)
    ]


def by_webdataset(path):
    iterators = pytest.importorskip("webdataset.tariterators")
    with open(path, "rb") as stream:
        members = iterators.tar_file_expander([{"url": "", "stream": stream}])
        # It makes a false sample of a hidden file inside a folder.
        shown = (m for m in members if not m.get("fname", "").split("/")[-1].startswith("."))
        return [
            {key: value for key, value in sample.items() if key != "__url__"}
            for sample in iterators.group_by_keys(shown)
        ]
