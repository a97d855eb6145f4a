import os
import random

import pytest
from data_sets import plain, until_error

import uringpipe as up


@pytest.fixture
def expected(tmp_path):
    rng, records = random.Random(0), []
    for number, size in enumerate([0, 5, 4096, 3_000_000, *[100] * 60]):
        path = tmp_path / f"class {number // 40}" / f"{number:02d}.v1.png"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(rng.randbytes(size))
        path.with_suffix(".txt").write_text(str(number))
        records.append((str(path), path.read_bytes(), b"%d" % number))
    (tmp_path / ".DS_Store").write_text("hidden")
    return records


@pytest.mark.parametrize(
    "options", [{}, {"queue_depth": 1}, {"channel_bytes": 1}, {"direct": True, "queue_depth": 3}]
)
def test_files_come_with_their_sidecars(tmp_path, expected, backend, options):
    pipe = up.FilePipe(tmp_path, sidecars=[".txt"], **options)
    assert list(pipe) == expected
    batch = next(iter(pipe.replace(batch_size=5)))
    assert plain(batch) == plain(list(zip(*expected[:5], strict=True))) and isinstance(
        batch[1], up.BytesColumn
    )


def test_text_files_are_data_here(tmp_path, expected):
    assert [data for _, data in up.FilePipe(tmp_path / "*/*.txt")] == [
        record[2] for record in expected
    ]


@pytest.mark.parametrize("fifo", [False, True])
def test_a_missing_sidecar_is_never_skipped(tmp_path, expected, backend, fifo):
    sidecar = tmp_path / "class 0" / "09.v1.txt"
    sidecar.unlink()
    if fifo:
        os.mkfifo(sidecar)
    read, error = until_error(up.FilePipe(tmp_path, sidecars=".txt", batch_size=4, on_error="skip"))
    assert (
        len(read) == 2
        and type(error) is (OSError if fifo else FileNotFoundError)
        and error.filename == str(sidecar)
    )


def test_a_file_over_the_limit_takes_its_sidecar_along(tmp_path, expected):
    pipe = up.FilePipe(tmp_path, sidecars=[".txt"], max_record_bytes=4096)
    with pytest.raises(up.CorruptRecordError, match=r"03\.v1\.png: its 3000000 bytes"):
        list(pipe)
    with pytest.warns(UserWarning, match="Skipped"):
        assert list(pipe.replace(on_error="skip")) == expected[:3] + expected[4:]
