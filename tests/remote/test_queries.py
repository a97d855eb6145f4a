"""A URL's query may sign it, and may choose the file."""

import oracle
import pytest

import uringpipe as up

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
