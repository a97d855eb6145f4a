"""Runs the README's example, a TFDS folder and a URL on a wheel with `vision` and `remote`."""

import io
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
from PIL import Image

import uringpipe as up

assert "site-packages" in Path(up.__file__).parts


def write(path, records):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with up.RecordWriter(path) as writer:
        for record in records:
            writer.write(record)


Image.radial_gradient("L").convert("RGB").save(image := io.BytesIO(), "JPEG")
write("data/train-0", ({"image": image.getvalue(), "label": n} for n in range(9)))
Path("photos/cat").mkdir(parents=True)
Path("photos/cat/1.jpg").write_bytes(image.getvalue())
readme = (Path(__file__).parents[1] / "README.md").read_text()
example = "\n".join(re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE))
check = "assert images.shape[1:] == (3, 224, 224) and len(list(records)) == 9"
apart = [str(Path(__file__).parents[1] / folder) for folder in ("tests", ".venv/torchvision")]
start = f"import sys; sys.path += {apart}; import torchvision_import"
subprocess.run([sys.executable, "-Ic", f"{start}\n{example}\n{check}"], check=True)

write("toy/1.0.0/toy-train.tfrecord-00000-of-00001", ({"label": n} for n in range(10)))
splits = [{"name": "train", "shardLengths": ["10"]}]
label = {"pythonClassName": "ClassLabel", "classLabel": {"numClasses": "10"}}
descriptions = {
    "dataset_info": {"name": "toy", "version": "1.0.0", "splits": splits},
    "features": {"pythonClassName": "FeaturesDict", "featuresDict": {"features": {"label": label}}},
}
for name, description in descriptions.items():
    Path(f"toy/1.0.0/{name}.json").write_text(json.dumps(description))
assert [int(record["label"]) for record in up.TfdsPipe("toy", "train[70%:]")] == [7, 8, 9]


class Ranges(BaseHTTPRequestHandler):
    data = Path("data/train-0").read_bytes()

    def do_GET(self):
        if self.path != "/train-0":
            return self.send_error(404)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        part = self.data[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(self.data)}")
        self.send_header("Content-Length", len(part))
        self.end_headers()
        self.wfile.write(part)

    def log_message(self, *_):
        pass


with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    features = {"label": up.FixedLenFeature((), torch.int64)}
    url = f"http://127.0.0.1:{server.server_port}/train-0"
    (batch,) = up.ExamplePipe(url, features, batch_size=9, shuffle=True)
    server.shutdown()
assert sorted(batch["label"].tolist()) == list(range(9))
print("wheel with extras: ok")
