"""A URL's query may sign it, and may choose the file."""

import json
from pathlib import Path

import oracle
import pytest
from data_sets import opened

import uringpipe as up
from uringpipe.cli import main

SAMPLE = Path(__file__).parents[1] / "samples/query-state-v1.json"
ROOMY = {"cache_bytes": 1 << 20}


@pytest.fixture
def download(http, tmp_path):
    """`download?WORD=n` is file n. All have one size and one ETag, as nginx may give them."""

    def put(*files):
        url = http.put(tmp_path / "nothing")
        http.write_at_once({f"{url}/{n}": oracle.frames(file) for n, file in enumerate(files)})
        return f"{url}/download"

    return put


@pytest.mark.parametrize("word", ["token", "sig", "st", "Expires", "policy", "X-Amz-Signature"])
def test_a_word_that_chooses_the_file(download, word):
    files = [[b"a" * 16], [b"b" * 16], [b"", b""]]
    url = download(*files)
    for _ in range(2):
        for number, records in enumerate(files):
            pipe = up.RecordPipe(f"{url}?{word}={number}", **ROOMY)
            assert len(pipe) == len(records) and list(pipe) == records
    assert pipe.stats().bytes_cached and not pipe.stats().bytes_fetched


def test_options_that_choose_the_file(download):
    url = download([b"a"], [b"b"])
    for number, record in enumerate([b"a", b"b"]):
        options = {"params": {"id": number}}
        assert list(up.RecordPipe(url, storage_options=options, **ROOMY)) == [record]


@pytest.mark.parametrize(
    "signature",
    [
        "X-Amz-Algorithm=A&X-Amz-Credential={0}&X-Amz-Date={0}&X-Amz-Signature={0}",
        "X-Goog-Credential=c&X-Goog-Expires={0}&X-Goog-Signature={0}",
        "AWSAccessKeyId=k&Expires={0}&Signature={0}",
        "Policy={0}&Signature={0}&Key-Pair-Id=k",
        "sv=2024&se={0}&sp=r&sig={0}",
    ],
)
def test_a_url_that_is_signed_anew_keeps_its_copy(download, signature):
    url = download([b"a"], [b"b"])
    for signing in "xy":
        pipe = up.RecordPipe([f"{url}?{signature.format(signing)}&id={n}" for n in "01"], **ROOMY)
        assert list(iter(pipe)) == [b"a", b"b"]
        assert bool(pipe.stats().bytes_fetched) == (signing == "x")


def test_a_state_tells_files_apart_by_their_tokens(download):
    url = download(*([bytes([n])] for n in range(16)))
    urls = [f"{url}?token={n}" for n in range(16)]
    pipe = up.RecordPipe(urls)
    next(iter(pipe))
    state = pipe.state_dict()
    urls[1], urls[3] = urls[3], urls[1]  # of which no contents are sampled
    with pytest.raises(ValueError, match="other files"):
        up.RecordPipe(urls).load_state_dict(state)
    state = opened(state)
    del state["settings"]["queries"]  # as the first release saved it
    pipe.load_state_dict(state)
    assert list(pipe) == [bytes([n]) for n in range(1, 16)]


def test_a_stored_state_that_names_tokens(download):
    url = download(*([bytes([n])] for n in range(4)))
    pipe = up.RecordPipe([f"{url}?token={n}" for n in range(4)])
    pipe.load_state_dict(json.loads(SAMPLE.read_text()))
    assert list(pipe) == [b"\1", b"\2", b"\3"]


def test_indexes_that_go_by_name_refuse_files_that_share_one(download, tmp_path, capsys):
    url, index = download([b"a" * 16], [b"", b""]), tmp_path / "index"
    urls = [f"{url}?id={n}" for n in range(2)]
    assert main(["index", *urls, "--portable", str(index)]) == 2
    assert "only its query" in capsys.readouterr().err
    assert (
        main(["index", urls[0], "--portable", str(index), "--export", str(tmp_path / "idx")]) == 0
    )
    with pytest.raises(up.CorruptRecordError, match="only its query"):
        len(up.RecordPipe(urls, index=index))
    with pytest.raises(ValueError, match="only in its query"):
        len(up.RecordPipe(urls, index=tmp_path / "idx"))
