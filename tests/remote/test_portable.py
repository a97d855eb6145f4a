"""The portable index."""

import json
import shutil
import warnings
from pathlib import Path

import oracle
import pytest
from data_sets import ID, flip, ids, numbered, pipe_over, until_error, write

import uringpipe as up
from uringpipe.cli import main
from uringpipe.sources.tfrecord.index import scan

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def another_machine(tmp_path_factory, monkeypatch):
    """Call it for an empty cache. It gives the list of the files that are scanned from then on."""

    def move():
        monkeypatch.setenv("URINGPIPE_CACHE", str(tmp_path_factory.mktemp("cache")))
        scanned.clear()
        return scanned

    def noting(self, snapshot, files, progress):
        scanned.extend(Path(snapshot.paths[file]).name for file in files)
        return original(self, snapshot, files, progress)

    scanned, original = [], scan.Scanner.scan
    monkeypatch.setattr(scan.Scanner, "scan", noting)
    return move


def index(*arguments):
    return main(["index", *map(str, arguments)])


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_it_goes_with_the_data(server, tmp_path, another_machine, kind):
    folder = numbered(tmp_path / "set", [30, 0, 45, 1], kind, padding=100)
    options = {"shuffle": "global" if kind == "plain" else True, "rank": 1, "world_size": 4}
    expected = ids(pipe_over(folder, **options))
    assert index(folder, "--portable") == 0
    url, moved = server.put(folder), shutil.copytree(folder, tmp_path / "moved")
    for files in (url, f"{moved}/part-*"):
        scanned = another_machine()
        assert ids(pipe_over(files, storage_options=server.options, **options)) == expected
        assert not scanned


def test_eight_ranks_fetch_the_data_once(http, tmp_path, another_machine):
    folder = numbered(tmp_path / "set", [16] * 8, padding=40_000)
    index(folder, "--portable")
    url, seen = http.put(folder), []
    for rank in range(8):
        another_machine()
        seen += ids(pipe_over(url, shuffle=True, rank=rank, world_size=8))
    data_bytes = sum(path.stat().st_size for path in folder.glob("part-*"))
    assert sorted(seen) == list(range(128))
    assert sum(request.bytes for request in http.proxy.log) <= 1.06 * data_bytes


def test_a_rank_leaves_other_files_alone(s3, tmp_path, another_machine):
    folder = numbered(tmp_path / "set", [3] * 64)
    index(folder, "--portable")
    url, _ = s3.put(folder), another_machine()
    assert ids(pipe_over(url, storage_options=s3.options, rank=0, world_size=32)) == list(range(6))
    assert len({r.path for r in s3.proxy.log if "part-" in r.path and "?" not in r.path}) <= 10


def test_written_to_a_url_and_named(server, tmp_path, another_machine, capsys):
    folder = numbered(tmp_path / "set", [5, 6, 7])
    url, options = server.put(folder), json.dumps(server.options)
    out = f"{url}-indexes/all.index"
    assert index(url, "--portable", out, "--storage-options", options, "--json") == 0
    assert json.loads(capsys.readouterr().out)["portable"] == out
    scanned = another_machine()
    for files in (f"{url}/part-00001", folder / "part-00001"):
        pipe = pipe_over(files, index=out, storage_options=server.options, records=[5, 0])
        assert ids(pipe) == [10, 5] and not scanned


def test_names_that_a_url_spells_differently(http, tmp_path, another_machine):
    folder = numbered(tmp_path / "set", [2, 3])
    for path, name in zip(sorted(folder.iterdir()), ("a?1 %41", "a?2 #"), strict=True):
        path.rename(folder / name)
    index(folder, "--portable")
    url, state, scanned = http.put(folder), pipe_over(folder).state_dict(), another_machine()
    assert len(pipe := pipe_over(url)) == 5 and pipe.state_dict() == state and not scanned
    with pytest.raises(FileNotFoundError, match="No such index file"):
        pipe_over(url, index=f"{url}/absent.index")


def test_splits_are_indexed_one_at_a_time(tmp_path, another_machine):
    folder = numbered(tmp_path / "set", [5, 6, 7])
    for name in ("part-0000[01]", "part-00002", "part-00001"):
        assert index(folder / name, "--portable") == 0
    scanned = another_machine()
    assert ids(pipe_over(folder, records=slice(3, 13))) == list(range(3, 13)) and not scanned


def test_a_data_file_is_not_overwritten(tmp_path, capsys):
    first, second = sorted(numbered(tmp_path / "set", [5, 6]).iterdir())
    before = first.read_bytes()
    assert index("--portable", first, second) == 2 and first.read_bytes() == before
    assert "is no index" in capsys.readouterr().err


def test_damage_is_counted_as_in_a_scan(tmp_path, another_machine):
    folder = numbered(tmp_path / "set", [20])
    flip(folder / "part-00000", 200)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = ids(pipe_over(folder, shuffle="global", on_error="skip"))
        index(folder, "--portable"), another_machine()
        assert ids(pipe_over(folder, shuffle="global", on_error="skip")) == expected
    assert len(expected) == 19


def test_files_that_have_changed(tmp_path, another_machine):
    folder = numbered(tmp_path / "set", [5, 6])
    index(folder, "--portable")
    named = folder / "uringpipe.index"
    shutil.copy(folder / "part-00000", folder / "part-00002")
    scanned = another_machine()
    assert len(pipe_over(folder)) == 16 and scanned == ["part-00002"]
    with pytest.raises(up.CorruptRecordError, match=r"part-00002: it has no file of that name"):
        len(pipe_over(folder, index=named))
    (folder / "part-00002").replace(folder / "part-00001")
    scanned = another_machine()
    with pytest.warns(UserWarning, match="part-00001: it is for .* bytes"):
        assert len(pipe_over(folder)) == 10 and scanned == ["part-00001"]
    with pytest.raises(up.CorruptRecordError, match="part-00001: it is for"):
        list(pipe_over(folder, index=named))


@pytest.mark.parametrize("ends", [b"", bytes(2000)], ids=["at the ends", "in the middle"])
def test_other_records_of_the_same_total_size(tmp_path, another_machine, ends):
    path = write(tmp_path / "set/a", [ends, bytes(100), bytes(100), bytes(100), ends])
    index(path, "--portable")
    write(path, [ends, bytes(150), bytes(166), ends])
    named = {"index": path.with_name("uringpipe.index"), "on_error": "skip"}
    for shuffle in (False, "global"):
        another_machine()
        error = until_error(up.RecordPipe(path, shuffle=shuffle, **named))[1]
        assert isinstance(error, up.CorruptRecordError) and "uringpipe.index" in str(error)


def test_every_damaged_byte_is_noticed(tmp_path, another_machine):
    folder = numbered(tmp_path / "set", [4, 3])
    index(folder, "--portable", named := tmp_path / "named")
    sound = named.read_bytes()
    flipped = [
        sound[:at] + bytes([sound[at] ^ 16]) + sound[at + 1 :] for at in range(8, len(sound))
    ]
    for data in (*flipped, sound[:-1], sound[:20], sound + b"\0"):
        named.write_bytes(data), another_machine()
        with pytest.raises(up.CorruptRecordError, match=r"named (is damaged|has version)"):
            list(pipe_over(folder, index=named, shuffle="global"))
    (folder / "uringpipe.index").write_bytes(sound[:-1])
    with pytest.warns(UserWarning, match="Scanning the files instead, as the index"):
        assert len(pipe_over(folder)) == 7


def test_a_large_download_is_not_begun_unasked(http, tmp_path, another_machine, monkeypatch):
    monkeypatch.setattr(scan, "_UNASKED_DOWNLOAD_BYTES", 10_000)
    url = http.put(numbered(tmp_path / "set", [10, 10], padding=1000))
    with pytest.raises(ValueError, match=r"--portable.*\.idx.*cache_bytes.*index=False"):
        next(iter(pipe_over(url, shuffle=True)))
    assert not http.proxy.reads()
    assert len(ids(pipe_over(url))) == len(ids(pipe_over(url, shuffle=True, index=False))) == 20
    assert len(pipe_over(url, cache_bytes=30_000)) == 20
    another_machine()
    assert index(url, "--portable") == 0
    scanned = another_machine()
    assert len(pipe_over(url)) == 20 and not scanned


def test_the_stored_sample(another_machine):
    scanned = another_machine()
    for kind in ("plain", "gzip"):
        named = SAMPLES / f"portable-v1-{kind}.index"
        paths = sorted((SAMPLES / "plain").iterdir())
        stored = [oracle.parse(p)["id"][0] for f in paths for p in oracle.unframe(f.read_bytes())]
        pipe = up.ExamplePipe(SAMPLES / kind, ID, index=named, records=slice(7, None, 3))
        assert ids(pipe) == stored[7::3] and not scanned
