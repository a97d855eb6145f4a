"""Windows, called by hand and within rebatch."""

import os
import tracemalloc
from itertools import islice, product
from pathlib import Path

import numpy as np
import pytest
import torch
from data_sets import ID, flat, numbered, plain

import uringpipe as up


def episode(steps):
    return {
        "id": torch.tensor(steps),
        "goal": torch.arange(7),
        "steps": {
            "action": torch.arange(2 * steps).reshape(steps, 2),
            "seen": {"frame": [b"%d" % step for step in range(steps)], "depth": np.arange(steps)},
            "words": up.Ragged(torch.arange(steps), torch.arange(steps + 1)),
        },
    }


def at_steps(value, steps):
    if isinstance(value, dict):
        return {key: at_steps(inner, steps) for key, inner in value.items()}
    return [value[step] for step in steps]


def by_hand(record, length, stride, pad):
    record, windows = plain(record), []
    count = len(record["steps"]["action"])
    for start in range(0, count, stride):
        steps = range(start, start + length)
        if pad or steps[-1] < count:
            cut = at_steps(record["steps"], [min(step, count - 1) for step in steps])
            valid = {"valid": [step < count for step in steps]} if pad else {}
            windows.append({**record, "steps": cut, **valid})
    return windows


@pytest.mark.parametrize("pad", [False, True])
def test_windows(tmp_path, pad):
    pipe = up.ExamplePipe(numbered(tmp_path, [7]), ID, transform=lambda r: episode(int(r["id"])))
    for length, stride in product((1, 3, 4), (1, 2, 5)):
        windows = up.Windows(length, field="steps", stride=stride, pad=pad)
        expected = flat(by_hand(episode(steps), length, stride, pad) for steps in range(7))
        assert plain(flat(windows(episode(steps)) for steps in range(7))) == expected
        assert plain(flat(up.rebatch(pipe, 5, windows, collate=list))) == expected
        (batch,) = up.rebatch(pipe, 99, windows)
        assert batch["steps"]["action"].shape == (len(expected), length, 2)
        assert batch["steps"]["seen"]["frame"] == [w["steps"]["seen"]["frame"] for w in expected]


def test_which_fields_are_cut():
    record = {"a/x": torch.arange(3), "a/y": [b"p", b"q", b"r"], "n": torch.tensor(5), "s": "text"}
    second = {"a/x": [1, 2], "a/y": [b"q", b"r"], "n": 5, "s": "text"}
    assert plain(up.Windows(2)(record)[1]) == plain(up.Windows(2, field="a")(record)[1]) == second
    assert plain(up.Windows(2, field="a/x")(record)[1]) == second | {"a/y": record["a/y"]}
    wrong = {
        "no field 'b'": (up.Windows(2, field="b"), record),
        "'s' is a single value": (up.Windows(2, field="s"), record),
        "has 3 steps and 'z' has 1": (up.Windows(2), record | {"z": [1]}),
        "'valid' already": (up.Windows(2, pad=True), record | {"valid": 1}),
    }
    for message, (windows, given) in wrong.items():
        with pytest.raises(ValueError, match=message):
            windows(given)
    for options in ({"length": 0}, {"stride": 0}, {"field": 1}, {"pad": 1}):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            up.Windows(**{"length": 2} | options)


def test_a_transform_may_change_a_window_in_place(tmp_path):
    def add(window):
        window["steps"]["action"] += 1
        window["goal"] += 1
        return window

    pipe = up.ExamplePipe(numbered(tmp_path, [2]), ID, transform=lambda _: episode(5))
    windows = up.Windows(3, field="steps")
    ((usual,), (added,)) = (up.rebatch(pipe, 9, windows, transform=f) for f in (None, add))
    assert added["goal"].equal(usual["goal"] + 1)
    assert added["steps"]["action"].equal(usual["steps"]["action"] + 1)


def test_no_frame_is_held_twice_and_memory_is_flat(tmp_path):
    frame_bytes, shuffle = 20_000, 200
    with up.RecordWriter(tmp_path / "a") as writer:
        for _ in range(30):
            writer.write({"frames": [bytes(frame_bytes)] * 20, "depth": np.zeros(20 * 2500, int)})
    features = {
        "frames": up.VarLenFeature(bytes),
        "depth": up.VarLenFeature(up.FixedLenFeature((2500,), torch.int64)),
    }
    pipe = up.ExamplePipe(tmp_path / "a", features, channel_bytes=1 << 20)
    clips = up.rebatch(pipe, 2, up.Windows(8, pad=True), shuffle=shuffle, num_batches=10**6)
    steps, peaks = iter(clips), []
    tracemalloc.start()
    try:
        for count in (120, 1200):
            assert sum(1 for _ in islice(steps, count)) == count
            peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
    once = shuffle * 2 * frame_bytes
    assert once < peaks[0] < 1.5 * once and peaks[1] < 1.1 * peaks[0]


def test_episodes_that_tfds_wrote(corpus):
    folder = Path(os.environ["URINGPIPE_CORPUS"], "tfds/episodes")
    encoded = {"id": None, "steps": None, "steps/observation/image": up.FixedLenFeature((), bytes)}

    def decode(window):
        seen = window["steps"]["observation"]
        seen["image"] = torch.stack(list(map(up.vision.decode_image, seen["image"])))
        return window

    expected = flat(by_hand(record, 3, 1, True) for record in up.TfdsPipe(folder, "train"))
    windows = up.Windows(3, field="steps", pad=True)
    for features, transform in ((None, None), (encoded, decode)):
        pipe = up.TfdsPipe(folder, "train", features)
        assert (
            plain(flat(up.rebatch(pipe, 5, windows, transform=transform, collate=list))) == expected
        )
        (batch,) = up.rebatch(pipe, 999, windows, transform=transform)
        assert batch["steps"]["observation"]["image"].shape == (len(expected), 3, 3, 8, 8)
        assert plain(list(up.rebatch(pipe, 5))) == plain(list(pipe.replace(batch_size=5)))


@pytest.mark.parametrize("options", [{}, {"transform": dict}], ids=str)
def test_raw_steps_of_any_length_are_stacked_where_they_are_alike(tmp_path, options):
    counts = [[3, 3, 3], [2, 2], [1, 2], []]
    episodes = [[np.full((n, 2), n, np.float32) for n in own] for own in counts]
    with up.RecordWriter(tmp_path / "a") as writer:
        for steps in episodes:
            writer.write({"id": 0}, feature_lists={"points": [[step.tobytes()] for step in steps]})
    points = {"points": up.SequenceFeature(up.RawFeature((-1, 2), torch.float32))}
    pipe = up.ExamplePipe(tmp_path / "a", points, **options)
    first, second, third, _ = (record["points"] for record in pipe)
    assert (first.shape, second.shape, type(third)) == ((3, 3, 2), (2, 2, 2), list)
    assert next(iter(up.rebatch(pipe, 2, up.Windows(2))))["points"].shape == (2, 2, 3, 2)
    for (batch,) in (pipe.replace(batch_size=4), up.rebatch(pipe, 4)):
        assert plain(batch["points"]) == plain(episodes)
    (batch,) = up.rebatch(pipe, 4, up.Windows(2))
    windows = [episodes[0][:2], episodes[0][1:], episodes[1], episodes[2]]
    assert plain(batch["points"]) == plain(windows)
