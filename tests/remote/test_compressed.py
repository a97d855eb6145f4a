"""Entry points into compressed files spare downloads too."""

import random

import uringpipe as up
from uringpipe.sources.tfrecord.index import inflate_cache


def test_a_rank_fetches_about_its_share(http, tmp_path, monkeypatch):
    monkeypatch.setattr(inflate_cache, "INTERVAL_BYTES", 100_000)
    rng = random.Random(0)
    payloads = [rng.randbytes(500).hex().encode() for _ in range(4000)]
    (tmp_path / "set").mkdir()
    with up.RecordWriter(tmp_path / "set/a", "gzip") as writer:
        for payload in payloads:
            writer.write(payload)
    url, size = http.put(tmp_path / "set") + "/a", (tmp_path / "set/a").stat().st_size
    for rank in (0, 3, 7):
        pipe = up.RecordPipe(url, rank=rank, world_size=8)
        assert list(pipe) == payloads[500 * rank : 500 * rank + 500]
        assert pipe.stats().bytes_read < size / 3
    kept = up.RecordPipe(url, cache_bytes=2 * size)
    assert list(kept) == list(kept) == payloads
