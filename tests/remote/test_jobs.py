"""Whole jobs on URLs: the commands, writing, TensorFlow Datasets, Parquet and the manual."""

import importlib.util
import json
import re
import tempfile
from itertools import islice

import numpy as np
import oracle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfds_folders
from data_sets import ROOT, flip, ids, numbered, on_two_ranks, pipe_over, plain
from pictures import encode, picture
from servers import KEY, SECRET

import uringpipe as up
from uringpipe.cli import main


@pytest.fixture
def command(server, capsys):
    def run(*arguments, status=0):
        options = ["--json", "--storage-options", json.dumps(server.options)]
        assert main([*map(str, arguments), *options]) == status, capsys.readouterr().err
        out, err = capsys.readouterr()
        return json.loads(out) if out else err

    return run


def test_writing(server, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    url, faults = server.put(tmp_path), ["503", "reset"]
    if url.startswith("gs:"):
        faults.pop()  # gcsfs itself retries an upload, after whole seconds
    server.proxy.choose = lambda request: faults.pop() if faults else None
    with up.RecordWriter(f"{url}/a", storage_options=server.options) as writer:
        writer.write(b"one"), writer.write(bytes(2 << 20))
        assert not server.proxy.log
    assert oracle.unframe(server.read(f"{url}/a")) == [b"one", bytes(2 << 20)] and not faults
    with pytest.raises(KeyError), up.RecordWriter(f"{url}/a", storage_options=server.options):
        raise KeyError
    server.proxy.choose = lambda request: "403"
    with pytest.raises(PermissionError, match=f"{url}/a"):
        up.RecordWriter(f"{url}/a", storage_options=server.options).close()
    assert len(oracle.unframe(server.read(f"{url}/a"))) == 2 and not list(tmp_path.glob(".*"))


def test_the_way_that_large_files_are_uploaded(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("uringpipe.storage.network.s3._SINGLE_UPLOAD_BYTES", 0)
    url, faults = s3.put(tmp_path), ["503"]
    s3.proxy.choose = lambda request: faults.pop() if faults else None
    with up.RecordWriter(f"{url}/a", storage_options=s3.options) as writer:
        writer.write(b"one")
    assert oracle.unframe(s3.read(f"{url}/a")) == [b"one"] and not faults


def test_inspect_verify_and_export(server, command, tmp_path):
    folder = numbered(tmp_path / "set", [10, 12])
    (folder / "README.md").write_text("notes")
    url = server.put(folder)
    here, there = command("inspect", folder), command("inspect", url)
    assert json.dumps(there) == json.dumps(here).replace(str(folder), url)
    command("index", url, "--export", f"{url}-idx"), command("index", folder, "--export", tmp_path)
    assert server.read(f"{url}-idx/part-00001.idx") == (tmp_path / "part-00001.idx").read_bytes()

    flip(folder / "part-00001", 30)
    url = server.put(folder)
    report = command("verify", url, "--salvage", f"{url}-sound", status=1)
    assert [fault["file"] for fault in report["faults"]] == [f"{url}/part-00001"]
    assert server.read(f"{url}-sound/README.md") == b"notes"
    sound = pipe_over(f"{url}-sound", storage_options=server.options)
    assert ids(sound) == [id for id in range(22) if id != 10]
    assert "overwrites nothing" in command("verify", url, "--salvage", f"{url}-sound", status=2)


def test_pack(server, command, tmp_path):
    for name in ("cat/1.png", "cat/deep/2.png", "dog/a b.png", "dog/notes.txt"):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(picture(), "PNG") + name.encode() if "png" in name else b"text")
    url = server.put(tmp_path / "photos")
    command("pack", tmp_path / "photos", tmp_path / "packed", "--shards", 2)
    server.proxy.choose = lambda r: "403" if r.writes("00001-of") else None
    command("pack", url, f"{url}-packed", "--shards", 2, status=2)
    with pytest.raises(FileNotFoundError, match="00001-of-00002"):
        list(up.RecordPipe(f"{url}-packed", storage_options=server.options))
    server.proxy.reset()
    assert command("pack", url, f"{url}-packed", "--shards", 2)["records"] == 3
    for path in (tmp_path / "packed").iterdir():
        assert server.read(f"{url}-packed/{path.name}") == path.read_bytes()
    assert "not empty" in command("pack", url, f"{url}-packed", status=2)
    server.proxy.choose = lambda request: None if request.writes() else "403"
    assert "403" in command("pack", tmp_path / "photos", f"{url}-packed", status=2)


def test_the_probe_names_the_network(http, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(http.proxy, "latency_s", 0.1)
    url = http.put(tmp_path)
    http.write(f"{url}/a", oracle.frames([bytes(8000)] * 1200))
    assert main(["probe", f"{url}/a?token={SECRET}", "--cold", "--queue-depth=1", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["bottleneck"]["name"] == "network" and report["bytes_fetched"] == 1200 * 8016


def test_reports_hold_no_credential(http, tmp_path, capsys):
    folder = numbered(tmp_path / "set", [3])
    flip(folder / "part-00000", 1)
    url = http.put(folder).replace("://", f"://{KEY}:{SECRET}@") + f"?sig={SECRET}"
    for name in ("inspect", "verify", "index"):
        assert main([name, url, "--json"]) == 1
        out, err = capsys.readouterr()
        assert "part-00000" in json.dumps(json.loads(out)) and SECRET not in out + err
    with pytest.raises(SystemExit):
        main(["index", url, "--storage-options", SECRET])
    assert SECRET not in capsys.readouterr().err


def test_tensorflow_datasets(server, tmp_path):
    tfds_folders.for_the_manual(tmp_path, encode(picture()))
    (folder,) = tmp_path.rglob("robot")
    url, remote = server.put(folder), {"storage_options": server.options}
    for split, options in (("train[1:]", {}), ("train", {"shuffle": True})):
        here = up.TfdsPipe(folder, split, **options)
        there = up.TfdsPipe(url, split, **remote, **options)
        assert there.info == here.info and plain(list(there)) == plain(list(here)) != []
        assert plain(list(islice(there, 1))) == plain(list(islice(here, 1)))
        assert there.state_dict() == here.state_dict()
    assert plain(there.as_map()[1]) == plain(here.as_map()[1])


def test_ranks_of_a_tensorflow_dataset_use_a_portable_index(http, tmp_path, monkeypatch):
    records = [{"id": [id], "text": [b"x" * 2000]} for id in range(40)]
    features = {"id": tfds_folders.tensor("int64"), "text": tfds_folders.TEXT}
    folder = tfds_folders.prepare(tmp_path / "set", features, {"train": [records]})
    assert main(["index", str(folder), "--portable"]) == 0
    last = up.TfdsPipe(http.put(folder), "train", rank=3, world_size=4)
    assert ids(last) == list(range(30, 40)) and last.stats().bytes_fetched < 11 * 2000


def test_parquet_fetches_what_it_reads_and_no_more(http, tmp_path):
    rng, rows = np.random.default_rng(0), 1200
    columns = {"id": range(rows), **{n: [rng.bytes(4000) for _ in range(rows)] for n in "ab"}}
    (tmp_path / "set").mkdir()
    pq.write_table(pa.table(columns), tmp_path / "set/0", row_group_size=400)
    url, size = http.put(tmp_path / "set"), (tmp_path / "set/0").stat().st_size
    for chosen, part, options in ((None, 1, {"shuffle": True}), (["id", "b"], 0.5, {})):
        http.proxy.reset()
        pipe = up.ParquetPipe(url, chosen, batch_size=100, **options)
        local = up.ParquetPipe(tmp_path / "set", chosen, batch_size=100, **options)
        assert plain(list(pipe)) == plain(list(local))
        sent = sum(request.bytes for request in http.proxy.log)
        assert 0.95 * part * size < pipe.stats().bytes_fetched <= sent < 1.05 * part * size


@pytest.mark.torchvision
def test_the_manuals_training_examples_under_torchrun(s3, tmp_path, monkeypatch):
    if not importlib.util.find_spec("torchvision"):
        pytest.skip("torchvision is not installed")
    (tmp_path / "data").mkdir()
    for shard in range(2):
        with up.RecordWriter(tmp_path / f"data/train-{shard}") as writer:
            for label in range(4 * shard, 4 * shard + 4):
                writer.write({"image": encode(picture()), "label": label})
    for label in range(2):
        (tmp_path / f"photos/{label}").mkdir(parents=True)
        (tmp_path / f"photos/{label}/a.jpg").write_bytes(encode(picture()))
    url = s3.put(tmp_path / "data", "data")
    readme = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S))
    readme = readme.replace('"photos"', f'"{tmp_path}/photos"')
    page = re.search(r'bucket"\n(.*?)```', (ROOT / "docs/remote.md").read_text(), re.DOTALL)[1]
    assert '"data/train-*"' in readme and url in page
    note = f"open(f'{tmp_path}/seen', 'a').write(f'{{labels.tolist()}}\\n')"
    start = "import torchvision_import, torch.distributed as d\nd.init_process_group('gloo')"
    parts = (
        start,
        readme.replace('"data/', f'"{url}/'),
        f"    {note}",  # within the README's last loop
        page,
        note,
        "d.destroy_process_group()",
    )
    (tmp_path / "job.py").write_text("\n".join(parts))
    for name, value in zip(
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"),
        (KEY, SECRET, s3.options["endpoint_url"]),
        strict=True,
    ):
        monkeypatch.setenv(name, value)
    on_two_ranks(tmp_path / "job.py")
    seen = list(map(json.loads, (tmp_path / "seen").read_text().splitlines()))
    assert sorted(map(len, seen)) == [2] * 4 + [4] * 2
    assert sorted(label for labels in seen for label in labels) == sorted([*range(8)] * 2)
