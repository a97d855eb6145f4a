"""Files as people have them give the clean file's pixels, or an error that names the cause."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from pictures import encode, picture
from PIL import Image

import uringpipe as up

PHOTO = picture()[:24, :32]


@pytest.fixture
def read(tmp_path):
    def one(data, **how):
        with up.RecordWriter(tmp_path / "a") as writer:
            writer.write({"image": data})
        (record,) = up.ExamplePipe(tmp_path / "a", {"image": up.ImageFeature(layout="hwc", **how)})
        return record["image"].numpy()

    return one


def chunk(body, crc=None):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", crc or zlib.crc32(body))


NOTES = {
    "a long text": chunk(b"zTXtnote\0\0" + zlib.compress(b"a" * (2 << 20))),
    "a long XMP": chunk(b"iTXtXML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b"a" * (2 << 20))),
    "a long profile": chunk(b"iCCPmine\0\0" + zlib.compress(bytes(2 << 20))),
    "a bad CRC": chunk(b"tEXtnote\0hello", crc=1),
}


@pytest.mark.parametrize("note", NOTES)
@pytest.mark.parametrize("stored", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_a_pngs_notes_change_nothing(read, stored, note):
    image = Image.fromarray(PHOTO).convert(stored)
    clean = encode(image, "PNG")
    for at in (33, len(clean) - 12):
        data = clean[:at] + NOTES[note] + clean[at:]
        assert np.array_equal(read(data), image.convert("RGB"))
        assert np.array_equal(read(data, mode="unchanged"), read(clean, mode="unchanged"))


def twelve_bit_jpeg():
    data = bytearray(encode(PHOTO))
    at = data.index(b"\xff\xc0")
    data[at + 1], data[at + 4] = 0xC1, 12
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64), "HEIC"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic" + bytes(64), "HEIC"),
        (b"\0\0\0\x0cJXL \r\n\x87\n" + bytes(64), "JPEG XL"),
        (b"\xff\x0a\xfa\x1f" + bytes(64), "JPEG XL"),
        (twelve_bit_jpeg(), "12-bit JPEG"),
        (b"", "is empty"),
    ],
    ids=["heic", "heif", "jxl box", "jxl stream", "12 bits", "empty"],
)
@pytest.mark.parametrize("size", [None, (8, 8)])
def test_a_refused_image_names_its_cause(read, data, cause, size):
    with pytest.raises(up.ParseError, match=f"record 0.*{cause}"):
        read(data, size=size)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_scan_that_would_be_nearly_black_is_refused(read, suffix, channels):
    def stored(scale):
        return cv2.imencode(suffix, PHOTO[..., :channels].astype(np.uint16) * scale)[1].tobytes()

    for scale in (16, 1):
        with pytest.raises(up.ParseError, match="mode='unchanged'"):
            read(stored(scale))
    assert read(stored(16), mode="unchanged").max() == int(PHOTO[..., :channels].max()) * 16
    assert np.array_equal(read(stored(257))[..., 0], PHOTO[..., channels - 1])
    assert not read(stored(0)).any()
