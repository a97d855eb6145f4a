"""Windows by offsets, clips, `rebatch(decode=...)` and `mix(by="items")`."""

import collections
import io
import warnings

import numpy as np
import pytest
import tfds_folders as tfds
import torch
from data_sets import ID, flat, plain, until_error
from pictures import encode, picture
from PIL import Image
from stream_sets import TOKENS, check_every_resume, passes, write_documents
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.machine import memory

OFFSETS = {"seen": [-2, 0], "seen/arm": [1, -1, 1], "action": range(3)}


def episode(count):
    seen = {"frame": [b"%d" % step for step in range(count)], "arm": np.arange(count) + 10}
    steps = {
        "seen": seen,
        "action": torch.arange(2 * count).view(-1, 2),
        "reward": torch.arange(count),
    }
    return {"task": "lift", "steps": steps}


def by_hand(count, offsets, pad, stride):
    """`offsets` has a list for the frame, the arm, the action and the reward, or None."""
    used = flat(filter(None, offsets))
    anchors = [a for a in range(count) if pad or all(0 <= a + o < count for o in used)][::stride]
    steps = plain(episode(count))["steps"]
    leaves = steps["seen"]["frame"], steps["seen"]["arm"], steps["action"], steps["reward"]
    for anchor in anchors:
        frame, arm, action, reward = (
            [leaf[min(max(anchor + o, 0), count - 1)] for o in own] if own else leaf[anchor]
            for leaf, own in zip(leaves, offsets, strict=True)
        )
        cut = {"seen": {"frame": frame, "arm": arm}, "action": action, "reward": reward}
        yield anchor, {"task": "lift", "steps": cut}


@pytest.fixture
def counts(tmp_path):
    with up.RecordWriter(tmp_path / "counts") as writer:
        for count in range(7):
            writer.write({"id": count})
    return up.ExamplePipe(tmp_path / "counts", ID, transform=lambda r: episode(int(r["id"])))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("offsets", [OFFSETS, [-1, 0, 1], [2, 3], [-3]], ids=str)
def test_offsets_give_the_steps_around_each_anchor(counts, offsets, pad, stride):
    is_dict, expected = isinstance(offsets, dict), []
    for count in range(7):
        lists = [*offsets.values(), None] if is_dict else [offsets] * 4
        for anchor, item in by_hand(count, lists, pad, stride):
            named = offsets if is_dict else {None: offsets}
            valid = {name: [0 <= anchor + o < count for o in own] for name, own in named.items()}
            expected.append(item | ({"valid": valid if is_dict else valid[None]} if pad else {}))
    windows = up.Windows(offsets=offsets, field="steps", pad=pad, stride=stride)
    assert plain(flat(windows(episode(count)) for count in range(7))) == expected
    assert plain(list(up.rebatch(counts, None, windows))) == expected
    (batch,), (listed,) = (
        up.rebatch(counts, 99, windows, transform=t) for t in (None, lambda i: i)
    )
    assert plain(batch) == plain(listed) and isinstance(batch["steps"]["reward"], torch.Tensor)
    assert plain(batch["steps"]["action"]) == [item["steps"]["action"] for item in expected]


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({}, TypeError, "either"),
        ({"length": 2, "offsets": [0]}, TypeError, "either"),
        ({"offsets": []}, ValueError, "empty"),
        ({"offsets": 3}, TypeError, "list of integers"),
        ({"offsets": [0.5]}, TypeError, "integer"),
        ({"length": 2, "sample": 0}, ValueError, "sample"),
        ({"offsets": {"actoin": [0]}, "field": "steps"}, ValueError, "'actoin'.*'action'"),
    ],
)
def test_wrong_windows_are_refused(arguments, kind, words):
    with pytest.raises(kind, match=words):
        up.Windows(**arguments)(episode(3))


@pytest.fixture
def videos(tmp_path):
    with up.RecordWriter(tmp_path / "videos") as writer:
        for id, count in enumerate([40, 5, 2, 40]):
            frames = [[b"%d %d" % (id, step)] for step in range(count)]
            writer.write({"id": id, "tags": [b"t"] * id}, feature_lists={"frames": frames})
    frames = up.SequenceFeature(up.FixedLenFeature((), bytes))
    return up.ExamplePipe(
        tmp_path / "videos", {**ID, "frames": frames, "tags": up.VarLenFeature(bytes)}
    )


def test_sample_draws_anchors_anew_in_each_epoch(videos):
    clips = up.Windows(offsets=[0, 3], field="frames", sample=3)
    pipe, starts = up.rebatch(videos, None, clips), collections.defaultdict(list)
    for _ in range(60):
        items = plain(list(pipe))
        assert [item["id"] for item in items] == [0, 0, 0, 1, 1, 1, 3, 3, 3]
        for item in items:
            id, start = map(int, item["frames"][0].split())
            assert item["frames"][1] == b"%d %d" % (item["id"], start + 3)
            assert item["tags"] == [b"t"] * id
            starts[id].append(start)
        assert len({*starts[0][-3:]}) == 3 and {*starts[1][-3:]} == {0, 1}
    assert starts[0] != starts[3] and len({*starts[0]}) > 33 and max(starts[0]) <= 36
    apart = videos.replace(transform=lambda record: record)
    assert passes(up.rebatch(apart, None, clips), 2) == passes(up.rebatch(videos, None, clips), 2)
    check_every_resume(
        lambda: up.rebatch(videos, 2, clips, shuffle=5, ragged="tags", num_batches=7)
    )


FRAMES = [encode(picture(24, 32, seed), "PNG" if seed % 3 else "JPEG") for seed in range(6)]


def pixels(data):
    return (
        np.asarray(Image.open(io.BytesIO(data))).transpose(2, 0, 1)
        if data
        else np.zeros((3, 24, 32))
    )


@pytest.fixture
def robot(tmp_path):
    step = {"image": tfds.image(24, 32, 3), "wrist": tfds.image(24, 32, 3), "n": tfds.label(9)}
    episodes = [
        {
            "steps/image": FRAMES[:n],
            "steps/wrist": FRAMES[:n] if n % 2 else [b""] * n,
            "steps/n": [*range(n)],
        }
        for n in (3, 6, 1, 4)
    ]
    folder = tfds.prepare(
        tmp_path, {"steps": tfds.sequence(step, kind="Dataset")}, {"train": [episodes]}
    )
    return up.TfdsPipe(folder, "train")


HISTORY = up.Windows(field="steps", offsets={"image": [-1, 0], "n": [-1, 0]}, pad=True)
CAMERAS = {f"steps/{name}": up.ImageFeature((24, 32)) for name in ("image", "wrist")}


@pytest.mark.parametrize("options", [{}, {"transform": lambda item: item}, {"collate": list}, None])
def test_decode_gives_frames_and_zeros_for_a_missing_camera(robot, options):
    size = None if options is None else 14
    result = list(up.rebatch(robot, size, HISTORY, decode=CAMERAS, **options or {}))
    items = result if options is None else result[0]
    steps = (items if isinstance(items, dict) else torch.utils.data.default_collate(items))["steps"]
    assert steps["image"].shape == (14, 2, 3, 24, 32) and steps["image"].dtype == torch.uint8
    assert np.array_equal(steps["image"], [[pixels(FRAMES[n]) for n in ns] for ns in steps["n"]])
    wrists = flat(FRAMES[:n] if n % 2 else [b""] * n for n in (3, 6, 1, 4))
    assert np.array_equal(steps["wrist"], list(map(pixels, wrists)))


def test_frames_share_their_draws_and_items_do_not(robot, tmp_path):
    twice = up.Windows(field="steps", offsets=[0, 0, 0])
    crop = {"steps/image": up.ImageFeature((8, 8), crop="random_resized", flip=True)}

    def make(**options):
        source = up.TfdsPipe(tmp_path, "train", ["steps/image"], **options)
        return up.rebatch(source, 4, twice, shuffle=9, decode=crop, num_batches=5)

    crops = torch.cat([batch["steps"]["image"] for batch in make()])
    assert torch.equal(crops[:, 0], crops[:, 2]) and len(crops.unique(dim=0)) == 20
    assert passes(make(threads=1), 2) == passes(make(threads=4, channel_bytes=1 << 14), 2)
    check_every_resume(make)


def test_whole_episodes_decode_to_a_ragged_and_a_key_makes_a_view(robot):
    decode = {"small": up.ImageFeature((6, 8), key="steps/image"), **CAMERAS}
    (batch,) = up.rebatch(robot, 4, decode=decode)
    assert batch["small"].lengths.tolist() == [3, 6, 1, 4] and batch["small"].values.shape[1:] == (
        3,
        6,
        8,
    )
    assert np.array_equal(batch["steps"]["image"][1], list(map(pixels, FRAMES)))


def test_what_decode_cannot_take_is_named(robot):
    def broken(item):
        item["steps"]["image"][1] = b"junk" if item["steps"]["n"][1] == 5 else FRAMES[0]
        return item

    before, error = until_error(up.rebatch(robot, 2, HISTORY, transform=broken, decode=CAMERAS))
    assert len(before) == 4 and isinstance(error, up.ParseError)
    assert "record 1" in str(error) and "'steps/image'" in str(error)
    with pytest.raises(TypeError, match="'steps/n' to hold one encoded image"):
        list(up.rebatch(robot, 2, HISTORY, decode={"steps/n": up.ImageFeature()}))
    with pytest.raises(KeyError, match="steps/image"):
        list(up.rebatch(robot, 2, HISTORY, decode={"image": up.ImageFeature()}))
    with pytest.raises(up.ParseError, match="fixes a size"):
        list(up.rebatch(robot, 2, HISTORY, decode={"steps/wrist": up.ImageFeature()}))


WEIGHTS = [0.2, 0.5, 0.3]


@pytest.fixture
def sets(tmp_path):
    """Their records have about 4, 10 and 60 tokens, and the last set has just three."""
    rng = np.random.default_rng(0)
    for number, (count, mean) in enumerate([(90, 4), (50, 10), (3, 60)]):
        write_documents(tmp_path / str(number), rng.poisson(mean, count).tolist(), number)

    def make(by="items", weights=WEIGHTS, **options):
        pipes = [
            up.ExamplePipe(tmp_path / str(n), TOKENS, shuffle=True, **options) for n in range(3)
        ]
        return up.mix(pipes, weights, num_batches=None, by=by)

    return make


def each_token(record):
    return [{"ids": token[None]} for token in record["ids"]]


EXPANDS = {"windows": up.Windows(1, field="ids"), "function": each_token, "pack": up.Pack(4, "ids")}


def tokens_of(batches):
    return torch.cat([batch["ids"].flatten() for batch in batches])


@pytest.mark.parametrize("expand", EXPANDS)
@pytest.mark.parametrize("ranks", [{}, {"rank": 5, "world_size": 8}])
def test_every_window_holds_the_shares_of_items(sets, expand, ranks):
    size = 250 if expand == "pack" else 1000
    for batch in up.rebatch(sets(**ranks), size, EXPANDS[expand], shuffle=size, num_batches=5):
        shares = torch.bincount(batch["ids"].flatten() // 100_000) / 1000
        assert np.allclose(shares, WEIGHTS, atol=0.06)


def test_the_order_by_items_is_one_whatever_makes_the_items(sets):
    options = [{}, {"channel_bytes": 4096, "threads": 1}, {"transform": lambda record: record}]
    streams = [
        tokens_of(up.rebatch(sets(**option), 100, expand, num_batches=3 if name == "pack" else 12))
        for name, expand in EXPANDS.items()
        for option in options
    ]
    assert all(torch.equal(stream, streams[0]) for stream in streams)


@pytest.mark.parametrize("expand", EXPANDS)
def test_a_mix_by_items_resumes(sets, expand):
    ranks = {"rank": 1, "world_size": 4}
    check_every_resume(
        lambda: up.rebatch(sets(**ranks), 30, EXPANDS[expand], shuffle=50, num_batches=6)
    )
    state = up.rebatch(sets(), 30, EXPANDS[expand]).state_dict()
    with pytest.raises(ValueError, match=r"by='items'|damaged"):
        up.rebatch(sets("records"), 30, EXPANDS[expand]).load_state_dict(state)


def test_a_small_set_is_read_whole_by_each_consumer_in_its_own_order(sets):
    def records(**ranks):
        return up.rebatch(sets(weights=[0, 0, 1], **ranks), None, num_batches=12)

    orders = [[int(r["id"]) for r in records(rank=rank, world_size=8)] for rank in range(8)]
    assert len(set(map(tuple, orders))) == 8
    assert all(sorted(o[n : n + 3]) == [2000, 2001, 2002] for o in orders for n in range(0, 12, 3))
    loader = DataLoader(records(rank=0, world_size=2), batch_size=None, num_workers=2)
    turns = [int(record["id"]) for record in loader]
    assert turns[::2] != turns[1::2] and sorted(turns[:6:2]) == [2000, 2001, 2002]
    with pytest.raises(ValueError, match=r'pipe 2 of the mix \(from .*/2\).*by="items"'):
        list(up.rebatch(sets("records", rank=0, world_size=8), 4, num_batches=1))


def test_a_set_that_gives_no_item_is_named(sets):
    batches = up.rebatch(sets(), 4, lambda r: [r] * (r["id"] // 1000 != 1), num_batches=9)
    with pytest.raises(ValueError, match=r"pipe 1 of the mix .* gave no item"):
        list(batches)
    with pytest.raises(ValueError, match="put this mix under"):
        next(iter(sets()))


@pytest.mark.parametrize("expand", EXPANDS)
def test_shares_that_are_far_from_the_weights_must_be_asked_for(sets, expand):
    with pytest.raises(ValueError, match=r'about 0.0\d+, 0.[12]\d*, 0.[78]\d*\. Pass by="items"'):
        list(up.rebatch(sets(None), 200, EXPANDS[expand], num_batches=10))
    tokens = tokens_of(up.rebatch(sets("records"), 200, EXPANDS[expand], num_batches=10))
    assert (tokens // 100_000 == 2).float().mean() > 0.6


@pytest.mark.parametrize("options", [{}, {"transform": dict}], ids=str)
@pytest.mark.parametrize(
    "hiding", [up.Batched(lambda b: {"ids": b["ids"][1:]}, size=64), up.Group(4, list)]
)
def test_shares_are_checked_where_an_expander_hides_the_pipes(sets, tmp_path, hiding, options):
    steps = [hiding, up.Pack(16, "ids")]
    with pytest.raises(ValueError, match="very different amounts"):
        list(up.rebatch(sets(None, **options), 50, steps, num_batches=10))
    alike = [up.ExamplePipe(tmp_path / "0", TOKENS, **options) for _ in range(2)]
    batches = up.rebatch(up.mix(alike, [3, 1], num_batches=None), 50, steps, num_batches=10)
    assert len(list(batches)) == 10


def test_sets_that_are_alike_give_no_warning(tmp_path):
    lengths = np.random.default_rng(1).lognormal(3, 1, (8, 100)).astype(int)
    for number, own in enumerate(lengths):
        write_documents(tmp_path / str(number), own.tolist(), number)
    pipes = [up.ExamplePipe(tmp_path / str(number), TOKENS) for number in range(8)]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (
            len(
                list(
                    up.rebatch(
                        up.mix(pipes, [1] * 8, num_batches=None), 64, each_token, num_batches=200
                    )
                )
            )
            == 200
        )


@pytest.mark.parametrize("has_room", [True, False])
def test_the_next_window_fills_bit_by_bit_where_memory_allows(tmp_path, monkeypatch, has_room):
    monkeypatch.setattr(memory, "usable_memory", lambda: 1 << (50 if has_room else 20))
    write_documents(tmp_path / "a", [2] * 2000)
    seen, counts = [], []

    def expand(record):
        seen.append(record)
        return each_token(record) if record["id"] < 1250 else 1 / 0

    pipe, batches = up.rebatch(up.ExamplePipe(tmp_path / "a", TOKENS), 50, expand, shuffle=1000), []
    with pytest.raises(ZeroDivisionError):
        for batch in pipe:
            batches.append(batch)
            counts.append(len(seen))
    assert sorted(tokens_of(batches[20:]).tolist()) == list(range(1010, 2010))
    most = max(np.diff(counts))  # a window is of 500 records, which are expanded 31 at a time
    assert most <= 2 * 31 if has_room else most >= 500 - 31
