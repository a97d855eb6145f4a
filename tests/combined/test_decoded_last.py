"""`rebatch(decode=...)` over images that are broken."""

import numpy as np
import pytest
import torch
from data_sets import ID, batches, flat, ids, until_error
from pictures import encode
from stream_sets import check_every_resume

import uringpipe as up

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")

DECODE = {"image": up.ImageFeature((4, 4)), "again": up.ImageFeature((2, 2), key="other")}


@pytest.fixture
def source(tmp_path):
    """Each image has its record's number in all its pixels."""

    def make(broken, name="a", **options):
        if not (tmp_path / name).exists():
            with up.RecordWriter(tmp_path / name) as writer:
                for id in range(16):
                    images = dict.fromkeys(
                        ("image", "other"), encode(np.full((4, 4, 3), id, "u1"), "PNG")
                    )
                    if id in broken:
                        images["image" if id % 2 else "other"] = b"junk"
                    writer.write({"id": id, "tags": [id] * (id + 1), **images})
        features = dict.fromkeys(("image", "other"), up.FixedLenFeature((), bytes))
        features |= {**ID, "tags": up.VarLenFeature(torch.int64)}
        return up.ExamplePipe(tmp_path / name, features, **{"on_error": "skip"} | options)

    return make


@pytest.mark.parametrize(
    ("size", "options"), [(4, {}), (4, {"transform": dict}), (4, {"collate": list}), (None, {})]
)
def test_an_item_with_a_broken_image_is_left_out(source, size, options):
    broken = {1, 2, 8, 9, 10, 11, 15}
    stream = up.rebatch(source(broken), size, decode=DECODE, **options)
    with pytest.warns(UserWarning, match="Skipped .*record 9 at"):
        given = list(stream)
    kept = flat(given) if "collate" in options else given
    assert ids(kept) == sorted({*range(16)} - broken) and stream.stats().skipped == 7
    for each in kept:
        assert torch.equal(each["image"][..., 0, 0, 0].long(), each["id"])
        assert torch.equal(each["again"][..., 0, 0, 0].long(), each["id"])
        assert torch.equal(
            torch.cat([row.view(-1) for row in each["tags"]]).unique(), each["id"].view(-1)
        )


def test_a_pass_resumes_past_skipped_items(source):
    pipe = source({1, 8, 9, 10, 11})
    check_every_resume(lambda: up.rebatch(pipe, 2, decode=DECODE, num_batches=7))


def test_each_pipe_of_a_mix_has_its_own_on_error(source):
    pipes = [source({1}), source({9}, "b", on_error="raise")]
    stream = up.rebatch(up.mix(pipes, [1, 1], num_batches=99), 2, decode=DECODE)
    before, error = until_error(stream)
    assert ids(before).count(1) == 1 and "b: record 9 at" in str(error)


def test_skipping_neither_hangs_ranks_nor_hides_a_useless_pass(source):
    pipe = source({1, 4, 5}, rank=0, world_size=2)
    before, error = until_error(up.rebatch(pipe, 2, decode=DECODE, num_batches=4))
    assert batches(before) == [[0], [2, 3]] and "ranks out of step" in str(error)
    with pytest.raises(up.ParseError, match="all 16 items"):
        list(up.rebatch(source(range(16), "b"), 4, decode=DECODE))
