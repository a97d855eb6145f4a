"""The index cache, and .idx files."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import oracle
import pytest
from data_sets import ID, flip, ids, numbered, script, write

import uringpipe as up
from uringpipe.sources.tfrecord.index.scan import Scanner


@pytest.fixture
def scans(monkeypatch):
    """The files that were scanned."""
    scanned, original = [], Scanner.scan

    def scan(self, snapshot, files, progress):
        scanned.extend(files)
        return original(self, snapshot, files, progress)

    monkeypatch.setattr(Scanner, "scan", scan)
    return scanned


def shuffled(folder, **options):
    return ids(up.ExamplePipe(folder, ID, shuffle="global", batch_size=99, **options))


def test_scanned_once_and_only_when_needed(tmp_path, cache, scans, backend):
    folder = numbered(tmp_path / "data", [5, 700, 0])
    assert len(ids(up.ExamplePipe(folder, ID))) == 705 and not scans
    (tmp_path / "link").symlink_to(folder)
    assert shuffled(folder) == shuffled(tmp_path / "link") and scans == [0, 1, 2]
    assert len(list(folder.iterdir())) == len(list(cache.glob("*.index"))) == 3


def test_a_stale_entry_is_rebuilt(tmp_path, scans):
    pipe = up.RecordPipe(numbered(tmp_path, [5, 5]))
    assert len(pipe) == 10
    numbered(tmp_path, [8])
    assert len(pipe) == 13 and scans == [0, 1, 0]


@pytest.mark.parametrize("damage", ["header", "body", "cut", "empty"])
def test_a_damaged_entry_is_rebuilt(tmp_path, cache, scans, damage):
    expected = shuffled(numbered(tmp_path, [700]))
    (entry,) = cache.glob("*.index")
    sound = entry.read_bytes()
    shutil.rmtree(cache / "joined")
    if damage in ("header", "body"):
        flip(entry, 16 if damage == "header" else 4000)
    else:
        os.truncate(entry, 4000 if damage == "cut" else 0)
    assert shuffled(tmp_path) == expected and scans == [0, 0] and entry.read_bytes() == sound


@pytest.mark.filterwarnings("ignore:Skipped")
def test_damage_after_the_scan_reads_as_damage_before_it(tmp_path, monkeypatch):
    folder = numbered(tmp_path / "data", [50])
    shuffled(folder)
    flip(folder / "part-00000", 1)
    with_old_index = shuffled(folder, on_error="skip")
    monkeypatch.setenv("URINGPIPE_CACHE", str(tmp_path / "new"))
    assert shuffled(folder, on_error="skip") == with_old_index and sorted(with_old_index) == [
        *range(1, 50)
    ]


def test_an_unwritable_cache_and_a_read_only_folder(tmp_path, monkeypatch, scans):
    folder = numbered(tmp_path / "data", [700])
    folder.chmod(0o555)
    monkeypatch.setenv("URINGPIPE_CACHE", str(folder / "part-00000" / "cache"))
    assert sorted(shuffled(folder)) == sorted(shuffled(folder)) == list(range(700))
    assert scans == [0] and len(list(folder.iterdir())) == 1


def test_large_payloads_are_passed_over(tmp_path):
    def bytes_read():
        with open("/proc/self/io") as counts:
            return int(counts.readline().split()[1])

    if not os.path.exists("/proc/self/io"):
        pytest.skip("this kernel doesn't count reads")
    pipe = up.RecordPipe(numbered(tmp_path, [40, 40], padding=500_000), backend="pread")
    before = bytes_read()
    assert len(pipe) == 80 and bytes_read() - before < 2_000_000


def test_processes_share_one_scan(tmp_path):
    code = """
        import sys, time, uringpipe as up
        from uringpipe.sources.tfrecord.index.scan import Scanner
        scan = Scanner.scan
        def slow(self, snapshot, files, progress):
            if files:
                print("scanned")
                time.sleep(1)
            return scan(self, snapshot, files, progress)
        Scanner.scan = slow
        print(len(up.RecordPipe(sys.argv[1])))
    """
    numbered(tmp_path, [20] * 5)
    with ThreadPoolExecutor() as pool:
        outputs = sorted(pool.map(lambda _: script(code, tmp_path).stdout, range(3)))
    assert outputs == ["100\n", "100\n", "scanned\n100\n"]


PAYLOADS = [bytes([i]) * i for i in range(40)]
LINES = [f"{len(oracle.frames(PAYLOADS[:i]))} {i + 16}" for i in range(40)]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES).encode(),
        "\r\n\r\n".join(["", *LINES, ""]).encode(),
        "\n".join(f" {line}\t".replace(" ", "\t") for line in LINES).encode("utf-8-sig"),
        "\r\n".join(LINES).encode("utf-16"),
    ],
    ids=["plain", "crlf", "tabs", "utf-16"],
)
@pytest.mark.parametrize("name", ["a.tfrecord.idx", "a.idx", "a.tfindex"])
def test_idx_files(tmp_path, scans, text, name):
    path = write(tmp_path / "a.tfrecord", PAYLOADS)
    (tmp_path / name).write_bytes(text)
    for index in (tmp_path, [tmp_path / name]):
        pipe = up.RecordPipe(path, index=index, shuffle="global")
        assert len(pipe) == 40 and sorted(pipe) == PAYLOADS and not scans


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (LINES[:-1], "doesn't match.*covers"),
        (LINES[:5] + LINES[6:], "doesn't match.*entry 6"),
        (["offset size", *LINES], "line 1"),
        ([*LINES[:3], "51.5 19"], "line 4"),
        (
            [f"{len(oracle.frames(PAYLOADS[:i:-1]))} {i + 16}" for i in range(39, -1, -1)],
            "doesn't match.*start",
        ),
        (["0 33", *LINES[2:]], "don't match"),
    ],
)
def test_an_idx_that_doesnt_match_is_named(tmp_path, lines, cause):
    (tmp_path / "a.idx").write_text("\n".join(lines))
    with pytest.raises(up.CorruptRecordError, match=cause) as caught:
        list(up.RecordPipe(write(tmp_path / "a", PAYLOADS), index=tmp_path, on_error="skip"))
    assert "a.idx" in str(caught.value)


def test_a_missing_idx(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"a\.idx"):
        up.RecordPipe(write(tmp_path / "a", PAYLOADS), index=tmp_path)
