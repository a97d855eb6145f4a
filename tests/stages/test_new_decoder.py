"""A new kind of encoded value needs a spec, a decoder, and a line that names them."""

import zlib
from dataclasses import dataclass

import uringpipe as up
from uringpipe.columns import Flat
from uringpipe.features import EncodedFeature
from uringpipe.stages.decode import Decoded
from uringpipe.stages.decoders import DECODERS


@dataclass(frozen=True)
class DeflatedFeature(EncodedFeature):
    key: str | None = None


class Inflater:
    def decode(self, encoded, tools):
        flat, values = Flat.of(encoded.column), {}
        errors = yield (
            len(flat.values),
            lambda n: values.update({n: zlib.decompress(flat.values[n])}),
        )
        return flat.column([values.get(n) for n in range(len(flat.values))]), flat.by_row(errors)


def test_it_then_works_in_features_and_in_rebatch(tmp_path, monkeypatch):
    monkeypatch.setitem(
        DECODERS, DeflatedFeature, lambda fields, _: [Decoded(f.name, Inflater()) for f in fields]
    )
    with up.RecordWriter(tmp_path / "a") as writer:
        for text in (b"a", b"bc"):
            writer.write({"text": zlib.compress(text)})
    features = {"one": DeflatedFeature("text"), "list": up.VarLenFeature(DeflatedFeature("text"))}
    (batch,) = up.ExamplePipe(tmp_path, features, batch_size=2)
    assert batch["one"] == [b"a", b"bc"] and list(batch["list"]) == [[b"a"], [b"bc"]]
    source = up.ExamplePipe(tmp_path, {"text": up.FixedLenFeature((), bytes)})
    assert list(up.rebatch(source, 2, decode={"text": DeflatedFeature()})) == [
        {"text": [b"a", b"bc"]}
    ]
