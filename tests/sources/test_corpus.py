"""Files that other people's tools wrote, against what TensorFlow and protobuf read from them."""

import hashlib
import json
import struct

import pytest
from data_sets import plain

import uringpipe as up


def canonical(value):
    if isinstance(value, list):
        return [canonical(item) for item in value]
    if isinstance(value, float):
        return struct.pack("<f", value).hex()
    return value.hex() if isinstance(value, bytes) else value


def test_payloads(corpus, backend, inflate):
    for path, facts in corpus.items():
        pipe = up.RecordPipe(path)
        assert hashlib.sha256(b"".join(pipe)).hexdigest() == facts["payload_sha256"], path
        assert len(pipe) == facts["records"]


def test_features(corpus, backend):
    for path, facts in corpus.items():
        if facts["payload_kind"] == "other":
            with pytest.raises(up.ParseError, match="RecordPipe"):
                list(up.ExamplePipe(path))
            continue
        rows = [{k: canonical(v) for k, v in plain(row).items()} for row in up.ExamplePipe(path)]
        digest = hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()
        assert digest == facts["features_sha256"], path


def test_inferred_features_read_the_same_values(corpus):
    for path in (path for path, facts in corpus.items() if facts["payload_kind"] != "other"):
        features = up.infer_features(path, max_records=10_000)
        pipe = up.ExamplePipe(path, features, batch_size=64)
        rows = [row for batch in pipe for row in zip(*plain(batch).values(), strict=True)]
        stored = [
            tuple(plain(row).get(key, []) for key in features) for row in up.ExamplePipe(path)
        ]
        assert rows == stored, path
