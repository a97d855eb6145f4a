"""`reshard`, and the probe's measure of mixing that calls for it."""

import json
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from data_sets import wait_until

import uringpipe as up
from uringpipe.cli import buckets, main
from uringpipe.sources.tfrecord.index.scan import Scanner


def make(folder, payloads, files=3, compression=None):
    folder.mkdir()
    for number, part in enumerate(np.array_split(np.arange(len(payloads)), files)):
        with up.RecordWriter(folder / f"part-{number:03d}", compression) as writer:
            for row in part:
                writer.write(payloads[row])
    return folder


def command(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


PAYLOADS = [b"", *(b"%d " % n * (n % 50) + b"%d" % n for n in range(2000)), bytes(30_000)]


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_order_is_kept_and_the_index_spares_a_scan(tmp_path, capsys, monkeypatch, compression):
    source, out = make(tmp_path / "in", PAYLOADS, compression="gzip"), tmp_path / "out"
    report = command(capsys, "reshard", source, out, "--shards", 7, "--compression", compression)
    assert sorted(map(str, out.iterdir())) == [*report["shards"], report["portable"]]
    codec = None if compression == "none" else compression
    shards = [list(up.RecordPipe(path, compression=codec)) for path in report["shards"]]
    assert [len(shard) for shard in shards] == [286] * 7
    assert [payload for shard in shards for payload in shard] == PAYLOADS
    monkeypatch.delattr(Scanner, "scan")
    assert len(up.RecordPipe(out)) == len(PAYLOADS)
    if compression == "none":
        assert sorted(up.RecordPipe(out, shuffle="global")) == sorted(PAYLOADS)


def test_a_shuffle_depends_on_the_seed_and_not_on_the_memory(tmp_path, capsys, monkeypatch):
    def shuffled(name, *words):
        command(capsys, "reshard", source, tmp_path / name, "--shuffle", *words)
        return list(up.RecordPipe(tmp_path / name))

    source = make(tmp_path / "in", PAYLOADS)
    expected = shuffled("a")
    assert sorted(expected) == sorted(PAYLOADS) and shuffled("b", "--seed", 1) != expected
    places = np.array([PAYLOADS.index(payload) for payload in expected])
    assert abs(np.corrcoef(places, np.arange(len(places)))[0, 1]) < 0.07
    assert abs(np.corrcoef(places[1:], places[:-1])[0, 1]) < 0.07
    # Too few buckets, so that they are dealt again, and one record that is larger than the memory.
    monkeypatch.setattr(buckets, "MEMORY_BYTES", 20_000)
    monkeypatch.setattr(buckets, "_MOST_BITS", 2)
    assert shuffled("c", "--shards", 1, "--compression", "gzip") == expected


def test_every_order_is_as_likely(tmp_path, capsys):
    source, orders = make(tmp_path / "in", [b"a", b"b", b"c"], 1), Counter()
    for seed in range(120):
        command(capsys, "reshard", source, tmp_path / str(seed), "--shuffle", "--seed", seed)
        orders[b"".join(up.RecordPipe(tmp_path / str(seed)))] += 1
    assert len(orders) == 6 and min(orders.values()) >= 10


@pytest.mark.parametrize("shuffle", [[], ["--shuffle"]])
def test_few_records_damage_and_a_full_folder(tmp_path, capsys, shuffle):
    source = make(tmp_path / "in", [b"a", b"b"])
    command(
        capsys,
        "reshard",
        source,
        tmp_path / "few",
        "--shards",
        4,
        "--compression",
        "gzip",
        *shuffle,
    )
    assert sorted(up.RecordPipe(tmp_path / "few", shuffle=True)) == [b"a", b"b"]
    assert (
        command(capsys, "reshard", source / "part-002", tmp_path / "none", *shuffle)["records"] == 0
    )
    assert main(["reshard", str(source), str(source), *shuffle]) == 2
    assert "is not empty" in capsys.readouterr().err
    os.truncate(source / "part-001", 15)
    assert main(["reshard", str(source), str(tmp_path / "out"), *shuffle]) == 1
    assert "part-001" in capsys.readouterr().err
    assert sorted(os.listdir(tmp_path)) == ["few", "in", "none"]


def test_a_killed_run_shows_nothing_and_is_redone(tmp_path, capsys):
    source, out = make(tmp_path / "in", PAYLOADS), tmp_path / "out"
    words = ["reshard", *[str(source)] * 300, str(out), "--shuffle", "--compression", "gzip"]
    with subprocess.Popen(
        [sys.executable, "-m", "uringpipe", *words], stderr=subprocess.DEVNULL
    ) as run:
        has_begun = wait_until(lambda: any(tmp_path.glob(".*/files/data-*")), 60)
        run.kill()
    assert has_begun and not out.exists()
    command(capsys, "reshard", source, out)
    assert sorted(os.listdir(tmp_path)) == ["in", "out"] and list(up.RecordPipe(out)) == PAYLOADS


def test_probe_shows_poor_mixing_and_what_mends_it(tmp_path, capsys):
    # Too much for the window, and in files that can only be read from their start.
    source = make(tmp_path / "in", [bytes(400_000)] * 2000, 2, "gzip")
    mixing = command(capsys, "probe", source, "--shuffle")["mixing"]
    numbers = np.random.default_rng(0).permuted(np.tile(np.arange(2000), (200, 1)), axis=1)
    expected = np.mean([len(set(row[:256] // 2)) for row in numbers])
    assert mixing["true_shuffle"] == pytest.approx(expected, abs=1)
    assert mixing["distinct"] < 0.8 * expected and "reshard" in mixing["advice"]

    small = make(tmp_path / "small", PAYLOADS)
    mixing = command(capsys, "probe", small, "--shuffle", "global")["mixing"]
    assert mixing["distinct"] == pytest.approx(expected, abs=5) and mixing["advice"] is None
    assert main(["probe", str(small), "--shuffle"]) == 0
    assert "distinct thousandths of the data set" in capsys.readouterr().out
    assert command(capsys, "probe", small)["mixing"] is None
