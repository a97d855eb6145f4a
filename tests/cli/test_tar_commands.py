import gzip
import io

import numpy as np
import pytest
import torch
from pictures import encode, picture
from tars import archive, by_webdataset, members_of, write_shard

import uringpipe as up


def sample(n):
    array = io.BytesIO()
    np.save(array, np.full((n + 1, 2), n, np.float16))
    return {
        "__key__": f"{n:04d}",
        "jpg": encode(picture(240, 320, n)),
        "cls": b"%d\n" % n,
        "score": b"0.5" if n else b"1",
        "txt": b"a caption" if n else b"2019",
        "npy": array.getvalue(),
    }


SAMPLES = [sample(n) for n in range(8)]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "shards"
    folder.mkdir()
    (folder / "a").write_bytes(gzip.compress(archive(members_of(SAMPLES[:4]))))
    write_shard(folder / "b.tar", SAMPLES[4:])
    (folder / "b.parquet").write_bytes(b"PAR1")
    return folder


def test_inspect_gives_code_that_reads_them(run, folder, tmp_path):
    out = run("inspect", folder, "--preview", tmp_path / "sheet.png")
    assert "8 records" in out and (tmp_path / "sheet.png").exists()
    names = {"torch": torch, "up": up}
    exec(out[out.index("# import torch") :], names)
    record = list(names["pipe"])[3]
    assert record["jpg"].shape == (3, 224, 224) and record["cls"].dtype == torch.int64
    assert (record["__key__"], record["txt"], record["score"]) == ("0003", "a caption", 0.5)
    assert record["npy"].tolist() == [[3, 3]] * 4
    assert run("inspect", folder, "--record", 5, "--json")["values"]["__key__"] == ["0005"]


def test_verify_lists_each_fault_and_salvages_the_rest(run, folder, tmp_path):
    assert run("verify", folder, "--images", "jpg", "--json")["records"] == 8
    members = members_of([*SAMPLES[4:6], SAMPLES[6] | {"jpg": b"junk"}, SAMPLES[7]])
    data = bytearray(archive([*members, ("0007.txt", b"again")]))
    data[140] ^= 1
    (folder / "b.tar").write_bytes(data)
    out = tmp_path / "salvaged"
    report = run("verify", folder, "--images", "jpg", "--salvage", out, "--json", status=1)
    causes = {fault["record"]: fault["message"] for fault in report["faults"]}
    assert causes.keys() == {0, 2, 3} and report["records"] == 5
    assert "header" in causes[0] and "key 'jpg'" in causes[2] and "'0007.txt'" in causes[3]
    assert by_webdataset(out / "a") == SAMPLES[:4] and by_webdataset(out / "b.tar") == [SAMPLES[5]]
    assert (out / "a").read_bytes().startswith(b"\x1f\x8b")
    assert "b.tar is damaged, or no tar shard" in run("inspect", folder, status=1)
    assert "'0007.txt'" in run("verify", folder / "b.tar", status=1)


def test_index(run, folder, tmp_path):
    report = run("index", folder, "--json")
    assert [(file["compression"], file["records"]) for file in report["files"]] == [
        ("gzip", 4),
        ("none", 4),
    ]
    assert "use --portable" in run("index", folder, "--export", tmp_path, status=2)
    assert run("index", folder, "--images", "jpg", "--json")["images"][0]["images"] == 8


def test_probe(run, folder):
    report = run("probe", folder, "--shuffle", "--batch-size", 4, "--json")
    assert {stage["records"] for stage in report["stages"].values()} == {8}
    assert list(report["stages"]) == ["read", "parse", "decode"] and report["mixing"]


def test_an_empty_shard_is_salvaged_too(run, tmp_path):
    for number, samples in enumerate((SAMPLES[:1], [], SAMPLES[1:2])):
        write_shard(tmp_path / f"{number:03}.tar", samples)
    run("verify", tmp_path / "*.tar", "--salvage", tmp_path / "out")
    assert list(up.TarPipe(tmp_path / "out")) == SAMPLES[:2]
