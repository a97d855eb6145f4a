"""Checks a package that was installed without extras: installed.py wheel|bare|sdist|git."""

import json
import subprocess
import sys
from pathlib import Path

import torch

import uringpipe as up

way, package = sys.argv[1], Path(up.__file__).parent
assert "site-packages" in package.parts and (package / "py.typed").exists()
(notice,) = package.parent.glob(f"uringpipe-{up.__version__}.dist-info/licenses/NOTICE")
words = ("liburing", "ISA-L", "libjpeg-turbo", "based in part on the work of the Independent JPEG")
assert all(word in notice.read_text() for word in words)

command = [Path(sys.executable).with_name("uringpipe"), "probe", "--json"]
probe = subprocess.run(command, capture_output=True, text=True, check=True)
report = json.loads(probe.stdout)
assert report["records"] == 2048
if way == "bare":
    assert (report["backend"], report["inflate"], report["jpeg"]) == ("pread", "zlib", "pillow")
    assert "liburing-dev" in probe.stderr
else:
    assert (report["inflate"], report["jpeg"]) == ("isa-l", "libjpeg-turbo")
    assert "liburing" not in probe.stderr and report["huffman"] != "none"

with up.RecordWriter("numbers.gz", "gzip") as writer:
    for number in range(100):
        writer.write({"n": number})
pipe = up.ExamplePipe(
    "numbers.gz", {"n": up.FixedLenFeature((), torch.int64)}, batch_size=8, shuffle=True
)
assert sorted(torch.cat([batch["n"] for batch in pipe]).tolist()) == list(range(100))

uses = {
    "vision": lambda: up.vision.Decode()({"image": b"GIF89a"}),
    "parquet": lambda: up.ParquetPipe("."),
}
for extra, use in uses.items():
    try:
        use()
    except ModuleNotFoundError as error:
        assert f"uringpipe[{extra}]" in str(error)
    else:
        raise AssertionError(f"the {extra} extra shouldn't be installed")
print(f"{way}: ok, on {report['backend']}")
