"""Guesses what a file or a value is from its first bytes, for error messages and for images."""

import re

from uringpipe.engine.framing import Framing
from uringpipe.engine.mangling import frame_bytes, is_snappy_of_records

_SNAPPY = "Snappy-compressed; only gzip and zlib are read, so decompress it first"

_IMAGES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "BMP": rb"BM....\x00\x00\x00\x00",
    "JPEG 2000": rb"\x00\x00\x00\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "PPM": rb"P[1-6]\s+(#|\d+\s+\d)",
    "AVIF": rb"....ftypavi[fs]",
    "HEIC": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "JPEG XL": rb"\x00\x00\x00\x0cJXL \r\n\x87\n",
}

_FRAMINGS = {
    Framing.TFRECORD: "a TFRecord file; ExamplePipe and RecordPipe read those",
    Framing.TAR: "a tar archive; TarPipe reads WebDataset shards",
}

_FILES = {
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the real file",
    rb"PAR1": "a Parquet file; ParquetPipe reads those",
    rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "an ArrayRecord or Riegeli file; write it as TFRecord",
    rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00": _SNAPPY,
    rb"PK\x03\x04|PK\x05\x06": "a zip archive; unpack it first",
    rb"\x28\xb5\x2f\xfd": "zstd-compressed; only gzip and zlib are read, so run `zstd -d` first",
    rb"BZh[1-9]": "bzip2-compressed; only gzip and zlib are read, so run `bunzip2` first",
    rb"\xfd7zXZ\x00": "xz-compressed; only gzip and zlib are read, so run `unxz` first",
    rb"\x1f\x8b\x08": "gzip-compressed; compression='auto' reads one layer of that",
    rb"\x93NUMPY": "a NumPy array file",
    rb"\x89HDF": "an HDF5 file",
}


def image_format(head: bytes) -> str | None:
    return next((name for name, magic in _IMAGES.items() if re.match(magic, head, re.DOTALL)), None)


def framing_of(head: bytes) -> Framing | None:
    if frame_bytes(head):
        return Framing.TFRECORD
    return Framing.TAR if head[257:262] == b"ustar" else None


def describe_file(head: bytes, expected: Framing = Framing.TFRECORD) -> str | None:
    """What a file that starts so is, if it is of a known kind other than the expected one."""
    if (framing := framing_of(head)) is not None:
        return None if framing is expected else _FRAMINGS[framing]
    if image := image_format(head):
        return f"a {image} image; FilePipe reads loose files"
    for magic, description in _FILES.items():
        if re.match(magic, head, re.DOTALL):
            return description
    if is_snappy_of_records(head):
        return _SNAPPY
    # The last character may be cut in two.
    text = re.sub(r"[\t\r\n]|\ufffd$", "", head.decode("utf-8-sig", "replace"))
    if len(text) > 1 and "\ufffd" not in text and text.isprintable():
        return "a text file"
    if re.match(rb"\x78[\x01\x5e\x9c\xda].{,4}[^\x00]{2}", head, re.DOTALL):
        return "zlib-compressed; compression='auto' reads that"
    return None
