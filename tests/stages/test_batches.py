"""How records become batches: each field by itself, `ragged=` and `batch_transform=`."""

import types
import warnings
from collections import UserDict

import numpy as np
import pytest
import torch
from data_sets import ID, KINDS, ids, numbered, pipe_over, plain, until_error
from pictures import encode, picture
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.pipes.combined.copiers import _pinned

LENGTHS = [2, 2, 1, 3, 0, 0, 4]
FEATURES = {**ID, "ids": up.VarLenFeature(torch.int64), "words": up.VarLenFeature(bytes)}


@pytest.fixture
def records(tmp_path):
    with up.RecordWriter(tmp_path / "a") as writer:
        for id, length in enumerate(LENGTHS):
            image = encode(picture()[: 20 + id, :30], "PNG")
            writer.write(
                {"id": id, "ids": np.arange(length), "words": [b"w"] * length, "png": image}
            )
    return up.ExamplePipe(tmp_path / "a", {**FEATURES, "image": up.ImageFeature(key="png")})


@pytest.fixture(params=["pipe", "rebatch", "rebatch of a transform"])
def batched(request, records):
    def make(size, transform, **options):
        if request.param == "pipe":
            return records.replace(batch_size=size, transform=transform, **options)
        if request.param == "rebatch":
            return up.rebatch(records, size, transform=transform, **options)
        return up.rebatch(records.replace(transform=transform), size, **options)

    return make


def test_each_field_is_decided_by_itself(batched):
    def transform(record):
        boxes = torch.ones(len(record["ids"]), 4) if len(record["ids"]) else torch.tensor([])
        new = {"boxes": boxes, "pair": (np.arange(int(record["id"])), 1.5)}
        return record | {"crop": record["image"][:, :8, :8], "new": new}

    (batch,) = batched(7, transform)
    assert batch["crop"].shape == (7, 3, 8, 8) and batch["id"].tolist() == list(range(7))
    assert [image.shape[1] for image in batch["image"]] == list(range(20, 27))
    assert batch["ids"].lengths.tolist() == batch["words"].lengths.tolist() == LENGTHS
    assert batch["new"]["boxes"].values.shape == (sum(LENGTHS), 4)
    assert plain(batch["new"]["pair"]) == [[list(range(id)) for id in range(7)], [1.5] * 7]


def test_values_that_differ_in_a_later_axis_are_refused(batched):
    with pytest.raises(ValueError, match=r"'new/x' can't be stacked.*collate=list"):
        list(batched(7, lambda record: {"new": {"x": torch.ones(2, int(record["id"]))}}))


def test_keys_that_only_some_records_have_are_named(batched):
    with pytest.raises(ValueError, match="only some have 'a', 'b'"):
        list(batched(2, lambda record: {"id": 0, "ab"[int(record["id"]) % 2]: 1}))


def test_a_field_whose_type_changes_gets_one_warning(batched):
    pipe = batched(2, lambda record: {"id": record["id"], "ids": record["ids"]})
    with pytest.warns(UserWarning, match=r"ragged=\['ids'\]") as seen:
        kinds = [[type(batch["ids"]) for batch in pipe] for _ in range(2)]
    assert kinds == [[torch.Tensor, up.Ragged, torch.Tensor, torch.Tensor]] * 2 and len(seen) == 1


def test_ragged_fields_are_ragged_in_every_batch(batched):
    def transform(record):
        return record | {"in": {"list": record["ids"].tolist(), "grid": np.ones((2, 3))}}

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        batches = list(batched(2, transform, ragged=["ids", "words", "in"]))
    for get in (lambda b: b["ids"], lambda b: b["in"]["list"]):
        assert all(get(batch).values.dtype == torch.int64 for batch in batches)
        assert [row for b in batches for row in plain(get(b))] == [[*range(n)] for n in LENGTHS]
    assert [n for batch in batches for n in batch["words"].lengths.tolist()] == LENGTHS
    assert batches[0]["in"]["grid"].values.shape == (4, 3)


@pytest.mark.parametrize(("name", "cause"), [("idz", "no field 'idz'"), ("id", "first axis")])
def test_ragged_must_name_a_field_that_has_an_axis(batched, name, cause):
    with pytest.raises(ValueError, match=cause):
        list(batched(2, lambda record: record, ragged=name))


@pytest.mark.parametrize("option", [{"ragged": "ids"}, {"batch_transform": len}])
def test_options_for_batches_need_a_batch_size(records, option):
    with pytest.raises(ValueError, match="needs a batch_size"):
        records.replace(**option)
    batches = records.replace(batch_size=2, **option)
    assert len(batches.replace(batch_transform=None).as_map()) == 7


def test_a_batch_of_nones_is_refused(records):
    def drop_last(record):
        return None if record["id"] == 6 else record["id"]

    for pipe in (
        records.replace(batch_size=2, transform=drop_last),
        up.rebatch(records, 2, transform=drop_last),
    ):
        read, error = until_error(pipe)
        assert len(read) == 3 and isinstance(error, TypeError) and "record 6" in str(error)


def with_draws(batch, rng):
    mixed = torch.distributions.Beta(1.0, 1.0).sample().item()
    return tuple(ids([batch])), int(rng.integers(2**62)), torch.rand(()).item(), mixed


def rebatched(folder, kind, batch_size, batch_transform, **options):
    source = pipe_over(folder, kind, **options)
    return up.rebatch(source, batch_size, batch_transform=batch_transform)


@pytest.mark.parametrize(("kind", "make"), [*((k, pipe_over) for k in KINDS), ("plain", rebatched)])
def test_a_batch_transform_draws_by_epoch_and_batch(tmp_path, kind, make):
    def pipe(**options):
        return make(folder, kind, batch_size=4, batch_transform=with_draws, **options)

    folder, before = numbered(tmp_path, [20, 12], kind), torch.get_rng_state()
    first, second = list(twice := pipe(threads=1)), list(twice)
    assert torch.equal(torch.get_rng_state(), before)
    assert all(len({batch[n] for batch in first + second}) == 16 for n in (1, 2, 3))
    stopped, resumed = pipe(threads=3), pipe()
    head = [batch for _, batch in zip(range(3), stopped, strict=False)]
    resumed.load_state_dict(stopped.state_dict())
    assert head + list(resumed) == first


def test_a_batch_transform_draws_alike_in_workers(tmp_path):
    pipe = pipe_over(numbered(tmp_path, [32]), batch_size=4, batch_transform=with_draws)
    loader = DataLoader(pipe.replace(), batch_size=None, num_workers=2)
    assert sorted(plain(list(loader))) == plain(list(pipe))


def test_a_batch_transform_fails_in_its_place_and_never_sees_a_dropped_batch(tmp_path):
    pipe = pipe_over(numbered(tmp_path, [10]), batch_size=4)
    pipe = pipe.replace(batch_transform=lambda batch: batch["id"].view(2, 2))
    read, error = until_error(pipe)
    assert len(read) == 2 and "batch that starts at" in error.__notes__[0]
    assert len(list(pipe.replace(drop_last=True))) == 2
    with pytest.raises(TypeError, match="returned None"):
        list(pipe.replace(batch_transform=lambda batch: None))


class Encoding(UserDict):
    words = "kept"


def test_to_device_enters_any_mapping_and_leaves_the_original():
    encoding = Encoding(ids=torch.ones(2))
    encoding.words = "its own"
    ((moved, proxy),) = up.to_device([(encoding, types.MappingProxyType(encoding.data))], "meta")
    assert type(moved) is Encoding and moved.words == "its own"
    assert moved["ids"].is_meta and proxy["ids"].is_meta and encoding["ids"].is_cpu


def test_what_is_pinned_keeps_its_values_and_its_class(monkeypatch):
    """Only a GPU's driver can pin, so here the copy is an ordinary one."""

    class Boxes(torch.Tensor):
        pass

    empty_like = torch.empty_like
    monkeypatch.setattr(torch, "empty_like", lambda tensor, pin_memory: empty_like(tensor))
    expanded = torch.arange(3).expand(2, 3)
    assert torch.equal(_pinned(expanded), expanded) and _pinned(expanded).is_contiguous()
    assert type(_pinned(torch.ones(2, 4).as_subclass(Boxes))) is Boxes


def test_lists_stay_lists_where_nothing_else_is_uneven(records):
    source = records.replace(transform=lambda record: {"ids": record["ids"].tolist()})
    for (batch,) in (source.replace(batch_size=7), up.rebatch(source, 7)):
        assert batch["ids"] == [[*range(length)] for length in LENGTHS]


def test_ragged_reaches_into_tuples(batched):
    batch = next(iter(batched(2, lambda record: {"a": (record["ids"], 1)}, ragged="a/0")))
    assert batch["a"][0].lengths.tolist() == [2, 2] and batch["a"][1].tolist() == [1, 1]


@pytest.mark.parametrize("transform", [None, lambda record: record])
def test_a_stop_iteration_in_collate_is_no_end(records, transform):
    turns = iter(range(3))
    batches = up.rebatch(records, 1, transform=transform, collate=lambda _: next(turns))
    assert isinstance(until_error(batches)[1], RuntimeError)
