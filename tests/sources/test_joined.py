"""The joined index, and the bound on a process's memory maps."""

import os
import shutil
from pathlib import Path

import oracle
import pytest
from data_sets import flip, script, until_error, write

import uringpipe as up
from uringpipe.cli import main
from uringpipe.sources.tfrecord.index import cache as entries
from uringpipe.sources.tfrecord.index import index, joined, portable
from uringpipe.sources.tfrecord.index.scan import Scanner
from uringpipe.storage.store import Store

SAMPLES = Path(__file__).parents[1] / "samples"
COUNTS = [600, 0, 1, 30, 700, 2]


def made(folder, counts=COUNTS):
    for file, count in enumerate(counts):
        write(folder / f"p{file:03}", [b"%d %d" % (file, n) for n in range(count)])
    return folder


def stored(folder):
    return sorted(r for path in folder.glob("p*") for r in oracle.unframe(path.read_bytes()))


def shuffled(files, shuffle="global", **options):
    return list(up.RecordPipe(files, shuffle=shuffle, **options))


@pytest.fixture(params=[1 << 25, 0], ids=["ahead", "as met"])
def copied(request, monkeypatch):
    monkeypatch.setattr(index, "_MOST_WORDS_COPIED_AHEAD", request.param)


@pytest.fixture
def work(monkeypatch):
    """The names of the files that were scanned, and a word for each entry or index opened."""
    done = []

    def note(owner, name, words):
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, **k: done.extend(words(*a)) or original(*a, **k)
        )

    note(Scanner, "scan", lambda _, shot, files, __: [Path(shot.paths[f]).name for f in files])
    note(entries.Entry, "summary", lambda *_: ["entry"])
    note(entries.Entry, "words", lambda *_: ["entry"])
    note(portable.PortableIndex, "__init__", lambda _, __, p: ["portable"] * os.path.exists(p))
    return done


def scans(work):
    return [name for name in work if name not in ("entry", "portable")]


@pytest.mark.parametrize("shuffle", ["global", True])
def test_the_entries_make_it_again(tmp_path, cache, work, copied, shuffle):
    folder = made(tmp_path)
    expected = shuffled(folder, shuffle)
    shutil.rmtree(cache / "joined")
    work.clear()
    assert shuffled(folder, shuffle) == expected and sorted(expected) == stored(folder)
    assert not scans(work)
    work.clear()
    assert shuffled(folder, shuffle) == expected and not work


@pytest.mark.parametrize("named", [False, True])
def test_a_portable_index_is_opened_once(tmp_path, cache, work, copied, named):
    folder = made(tmp_path)
    expected, options = shuffled(folder), {"index": folder / portable.NAME} if named else {}
    assert main(["index", str(folder), "--portable"]) == 0
    shutil.rmtree(cache), work.clear()
    assert len(up.RecordPipe(folder, **options)) == len(expected)
    assert shuffled(folder, **options) == expected and not scans(work)
    work.clear()
    assert shuffled(folder, **options) == expected and not work


@pytest.mark.parametrize("named", [False, True])
def test_a_wrong_portable_index_is_named_and_can_be_made_again(tmp_path, cache, copied, named):
    folder, ends = made(tmp_path), bytes(2000)
    write(folder / "p003", [ends, bytes(100), bytes(100), bytes(100), ends])
    main(["index", str(folder), "--portable"])
    write(folder / "p003", [ends, bytes(150), bytes(166), ends])
    shutil.rmtree(cache)
    options = {"index": folder / portable.NAME} if named else {}
    for _ in range(2):
        with pytest.raises(up.CorruptRecordError, match=r"uringpipe\.index"):
            shuffled(folder, on_error="skip", **options)
    main(["index", str(folder), "--portable"])
    assert sorted(shuffled(folder, **options)) == stored(folder)


def test_only_a_changed_file_is_scanned_again(tmp_path, cache, work, copied):
    pipe = up.RecordPipe(made(tmp_path), shuffle="global")
    list(pipe), work.clear()
    write(tmp_path / "p003", [b"new" * 99] * 50)
    assert sorted(pipe) == stored(tmp_path) and scans(work) == ["p003"]
    assert len(list(cache.rglob("*.joined"))) == 1


def test_a_file_that_changes_during_a_pass_is_an_error(tmp_path, backend, copied):
    running = iter(up.RecordPipe(made(tmp_path, [4000] * 2), shuffle="global", channel_bytes=4096))
    next(running)
    write(tmp_path / "p001", [b"new"] * 9000)
    read, error = until_error(running)
    assert b"new" not in read and "while it was being read" in str(error)


def test_a_link_to_another_file_of_the_same_size_and_time(tmp_path):
    folder = made(tmp_path / "data", [3] * 9)
    for name, payloads in (("a", [bytes(16)]), ("b", [b"", b""])):
        os.utime(write(tmp_path / name, payloads), (1, 1))
        (folder / "p999").unlink(missing_ok=True)
        (folder / "p999").symlink_to(tmp_path / name)
        assert sorted(shuffled(folder)) == stored(folder)


def test_real_names(tmp_path, monkeypatch):
    folder = made(tmp_path / "data", [1] * 9)
    (tmp_path / "link").symlink_to(folder)
    (folder / "other").symlink_to("p001")
    monkeypatch.chdir(folder)
    names = [*os.listdir(folder), "absent", "..", "."]
    paths = [start + name for name in names for start in ("", "../link/", f"{folder}//", "/")]
    assert Store().real_names(paths) == list(map(os.path.realpath, paths))


def test_damage_is_mended_without_a_scan(tmp_path, cache, work):
    expected = shuffled(made(tmp_path, [3, 0, 4]))
    (path,), _ = cache.rglob("*.joined"), work.clear()
    sound = path.read_bytes()
    first_words = (len(sound) - 7 * 8, len(sound) - 4 * 8)  # always zero, and so never read
    for at in (at for at in range(0, len(sound), 4) if at // 8 * 8 not in first_words):
        flip(path, at)
        assert shuffled(tmp_path) == expected and path.read_bytes() == sound
    for size in (0, 50, len(sound) - 8):
        os.truncate(path, size)
        assert shuffled(tmp_path) == expected and path.read_bytes() == sound
    assert not scans(work)


def test_damage_that_was_copied_from_an_entry(tmp_path, cache, work, copied):
    expected = shuffled(made(tmp_path))
    shutil.rmtree(cache / "joined"), work.clear()
    flip(max(cache.glob("*.index"), key=os.path.getsize), 4000)
    assert shuffled(tmp_path) == shuffled(tmp_path) == expected and scans(work) == ["p004"]


@pytest.mark.parametrize("fate", ["truncated", "removed", "replaced"])
def test_the_cache_changes_under_a_live_pipe(tmp_path, cache, copied, fate):
    pipe = up.RecordPipe(made(tmp_path), shuffle="global")
    len(pipe)
    (path,) = cache.rglob("*.joined")
    if fate == "truncated":
        os.truncate(path, 0)
    else:
        shutil.rmtree(cache)
    if fate == "replaced":
        path.parent.mkdir(parents=True), path.write_bytes(b"another's")
    assert sorted(pipe) == sorted(pipe) == stored(tmp_path)
    assert fate != "replaced" or path.read_bytes() == b"another's"


def test_an_unwritable_cache(tmp_path, monkeypatch, work):
    monkeypatch.setenv("URINGPIPE_CACHE", str(made(tmp_path) / "p000" / "cache"))
    monkeypatch.setattr(entries, "_unwritten", {})
    pipe = up.RecordPipe(tmp_path, shuffle="global")
    assert sorted(pipe) == stored(tmp_path) and len(scans(work)) == len(COUNTS)
    work.clear()
    assert sorted(pipe) == stored(tmp_path) and not work


def test_a_growing_data_set_leaves_few_behind(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(joined, "_KEPT_WITH_ONE_FIRST_FILE", 2)
    for files in range(2, 7):
        assert len(up.RecordPipe(made(tmp_path, [2] * files))) == 2 * files
    assert len(list(cache.rglob("*.joined"))) == 2


def test_a_pipe_takes_one_map_for_all_its_files(tmp_path, cache):
    folders = [made(tmp_path / name, [600] * 8) for name in "abcde"]
    pipes = [up.RecordPipe(folder, shuffle="global") for folder in folders]
    assert all(sorted(pipe) == stored(folders[0]) for pipe in pipes)
    maps = Path("/proc/self/maps").read_text()
    leases = maps.count(f"{cache}/leases/")
    assert leases <= 2 * len(pipes)  # one for its files' indexes, and one for the joined one
    assert maps.count(f"{cache}/") - leases == len(pipes)


def test_the_limit_on_maps_is_not_blamed_on_io_uring(tmp_path, backend):
    if int(Path("/proc/sys/vm/max_map_count").read_text()) > 1 << 21:
        pytest.skip("this kernel allows too many maps to use them up")
    code = """
        import contextlib, mmap, sys, warnings, uringpipe as up
        warnings.simplefilter("error")
        pipe, maps = up.RecordPipe(sys.argv[1], threads=16), []
        with contextlib.suppress(OSError, MemoryError):
            while True:
                maps.append(mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, len(maps) % 2))
        del maps[-4:]
        try:
            list(pipe)
        except OSError as error:
            maps.clear()
            print(error)
    """
    message = script(code, made(tmp_path)).stdout
    assert "vm.max_map_count" in message and "io_uring" not in message


def test_the_stored_sample(tmp_path, cache, work):
    for path in shutil.copytree(SAMPLES / "plain", tmp_path / "data").iterdir():
        os.utime(path, ns=(0, 10**18))
    expected = shuffled(tmp_path / "data")
    (path,), _ = cache.rglob("*.v1.joined"), work.clear()
    shutil.copy(SAMPLES / "plain.v1.joined", path)
    assert shuffled(tmp_path / "data") == expected and not work


def test_a_damaged_portable_block_meets_the_first_process_as_it_does_the_next(tmp_path, cache):
    folder = made(tmp_path)
    main(["index", str(folder), "--portable"])
    flip(folder / portable.NAME, 43)  # just past the header
    shutil.rmtree(cache)
    assert [len(up.RecordPipe(folder)) for _ in range(2)] == [sum(COUNTS)] * 2
    with pytest.raises(up.CorruptRecordError, match=r"uringpipe\.index"):
        shuffled(folder)
