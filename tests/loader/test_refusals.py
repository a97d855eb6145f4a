"""Ways to load or to resume that would lose, repeat or exchange records."""

import gc
import weakref
from itertools import islice

import pytest
import torch
from data_sets import ID, Wrapper, batches, first_error, ids, numbered, plain
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe
from torch.utils.data.datapipes.iter import FileLister, IterableWrapper

import uringpipe as up

ALL = list(range(24))


@pytest.fixture
def folder(tmp_path):
    return numbered(tmp_path / "data", [14, 10])


def in_workers(dataset, **options):
    return DataLoader(dataset, batch_size=None, num_workers=2, **options)


def refused(dataset, match):
    assert match in first_error(dataset)


def test_a_datapipe_of_paths_must_be_divided(folder, monkeypatch):
    paths = FileLister(str(folder))
    filtered = paths.sharding_filter().read_examples(ID)
    refused(in_workers(paths.read_examples(ID)), "no sharding_filter")
    refused(in_workers(filtered.as_dataset()), "makes 1 parts for 2")
    for pipe in (filtered, paths.read_examples(ID).sharding_filter()):
        assert sorted(ids(in_workers(pipe))) == ALL
    assert sorted(ids(in_workers(paths.read_examples(ID, shard=False)))) == sorted(ALL * 2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    refused(paths.read_examples(ID), "shard=True")
    refused(filtered, "shard=True")
    assert ids(paths.read_examples(ID, shard=True)) == ALL[12:]
    assert ids(paths.read_examples(ID, rank=0, world_size=1)) == ALL


class ReadingEach(IterDataPipe):
    def __init__(self, paths):
        self.paths = paths

    def __iter__(self):
        for path in self.paths:
            yield from IterableWrapper([path]).read_examples(ID)


def test_a_filter_counts_for_pipes_that_are_made_on_the_fly(folder):
    paths = FileLister(str(folder))
    for graph in (ReadingEach(paths.sharding_filter()), ReadingEach(paths).sharding_filter()):
        assert sorted(ids(in_workers(graph))) == ALL


def test_a_filter_in_another_branch_divides_nothing(folder):
    first, second = (IterableWrapper([path]) for path in FileLister(str(folder)))
    for graph in (
        first.read_examples(ID).concat(up.ExamplePipe(list(second), ID)),
        first.sharding_filter().concat(second).read_examples(ID),
    ):
        refused(in_workers(graph), "no sharding_filter")
    both = first.sharding_filter().concat(second.sharding_filter()).read_examples(ID)
    assert sorted(ids(in_workers(both))) == ALL


@pytest.mark.parametrize("rank", [0, 1])
def test_a_datapipes_batches_keep_the_ranks_in_step(tmp_path, rank):
    pipe = up.ExamplePipe(numbered(tmp_path, [25]), ID, rank=rank, world_size=2)
    for steps in (pipe.batch(4), DataLoader(pipe.map(dict).batch(4).collate(), None)):
        with pytest.raises(ValueError, match="one more step"):
            next(iter(steps))
    for steps in (pipe.batch(5), pipe.batch(4, True), pipe.replace(drop_last=True).batch(4)):
        assert len(list(iter(steps))) == 3


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_mix_may_draw_from_loaders_of_unequal_length(tmp_path, rank, workers):
    pipe = up.ExamplePipe(numbered(tmp_path, [25]), ID, shuffle=True, rank=rank, world_size=2)
    loader = DataLoader(pipe, 4, num_workers=workers)
    assert len(list(up.mix([loader], [1], num_batches=5))) == 5
    assert len(list(up.mix([pipe.batch(4)], [1], num_batches=5))) == 5
    refused(up.zip_cycle(DataLoader(pipe, 4)), "one more step")


def test_a_loader_does_not_shuffle_one_side_of_a_zip(folder):
    def pairs():
        return up.ExamplePipe(folder, ID).zip(IterableWrapper(ALL)).shuffle()

    with pytest.raises(ValueError, match="shuffle only some"):
        next(iter(DataLoader(pairs(), None, shuffle=True)))
    given = [(int(record["id"]), label) for record, label in DataLoader(pairs(), None)]
    assert given != sorted(given) == [(n, n) for n in ALL]


def test_zip_cycle_sees_one_order_whoever_makes_the_batches(folder):
    first = DataLoader(up.ExamplePipe(folder, ID, shuffle=True), 4)
    second = up.ExamplePipe(folder, ID, shuffle=True, batch_size=4)
    with pytest.raises(ValueError, match="its own seed"):
        next(iter(up.zip_cycle(first, second)))


@pytest.mark.parametrize("shuffle", [False, True])
def test_zip_cycle_sees_how_a_rebatch_shuffles(folder, shuffle):
    def stream(seed):
        records = up.ExamplePipe(folder, ID, shuffle=shuffle)
        return up.rebatch(records, None, shuffle=24, num_batches=24, seed=seed)

    refused(up.zip_cycle(stream(0), stream(0)), "its own seed")
    assert sum(int(a["id"] == b["id"]) for a, b in up.zip_cycle(stream(0), stream(1))) < 6


class MadeInWorker(IterableDataset):
    def __init__(self, make, epoch=None):
        self.make, self.epoch = make, epoch

    def __iter__(self):
        pipe = self.make()
        if self.epoch is not None:
            pipe.set_epoch(self.epoch)
        return iter(pipe)


IN_WORKERS = {
    "shuffled": lambda folder: up.ExamplePipe(folder, ID, shuffle=True),
    "mix": lambda folder: up.mix([up.ExamplePipe(folder, ID, shuffle=True)], [1], num_batches=9),
    "zip_cycle": lambda folder: up.zip_cycle(up.ExamplePipe(folder, ID, shuffle="global")),
    "to_device": lambda folder: up.to_device(up.ExamplePipe(folder, ID, shuffle=True), "cpu"),
    "rebatch": lambda folder: up.rebatch(up.ExamplePipe(folder, ID), 2, num_batches=4),
    "mixing rebatch": lambda folder: up.rebatch(up.ExamplePipe(folder, ID), 2, shuffle=9),
}


@pytest.mark.parametrize("name", IN_WORKERS)
def test_a_pipe_that_is_made_in_a_worker_needs_its_epoch(folder, name):
    def loader(epoch):
        return in_workers(MadeInWorker(lambda: IN_WORKERS[name](folder), epoch))

    refused(loader(None), "set_epoch")
    assert plain(list(loader(0))) != plain(list(loader(1)))


@pytest.mark.parametrize("persistent", [False, True])
def test_an_unshuffled_one_gets_new_draws_in_each_epoch(folder, persistent):
    def make():
        return up.ExamplePipe(folder, ID, transform=lambda r, rng: (int(r["id"]), rng.random()))

    loader = in_workers(MadeInWorker(make), persistent_workers=persistent)
    first, second = dict(list(loader)), dict(list(loader))
    assert sorted(first) == sorted(second) == ALL
    assert len({*first.values(), *second.values()}) == 48


def test_a_zip_keeps_its_pairs_or_is_refused(folder, tmp_path):
    def pipe(files=folder, **options):
        return up.ExamplePipe(files, ID, **options)

    numbers = IterableWrapper(ALL).map(lambda id: {"id": torch.tensor(id)})
    by_files = FileLister(str(folder)).sharding_filter().read_examples(ID)
    for zipped in (
        pipe().zip(numbers),
        numbers.sharding_filter().zip(pipe().map(dict)),
        pipe().zip(pipe(shard=False)),
        pipe().zip(pipe(numbered(tmp_path / "longer", [30]))),
        up.to_device(pipe(), "cpu").zip(numbers.sharding_filter()),
        by_files.zip(numbers.sharding_filter()),
    ):
        refused(in_workers(zipped), "shard=False")
    refused(pipe(rank=1, world_size=2).zip(numbers), "shard=False")
    one_file = numbered(tmp_path / "one", [24])
    for loader in (
        pipe().zip(numbers),
        in_workers(pipe(shuffle="global").zip(pipe(one_file, shuffle="global"))),
        in_workers(pipe(shard=False).zip(numbers).sharding_filter()),
    ):
        assert sorted((int(a["id"]), int(b["id"])) for a, b in loader) == [(n, n) for n in ALL]


RESUMED = {
    "pipe": lambda pipe: pipe,
    "dataset": lambda pipe: pipe.as_dataset(),
    "mix": lambda pipe: up.mix([pipe], [1], num_batches=6),
    "zip_cycle": up.zip_cycle,
    "to_device": lambda pipe: up.to_device(pipe, "cpu"),
    "to_device of a loader": lambda pipe: up.to_device(DataLoader(pipe, None), "cpu"),
    "rebatch": lambda pipe: up.rebatch(pipe.replace(batch_size=None), 4, num_batches=6),
}


@pytest.mark.parametrize("name", RESUMED)
def test_set_epoch_drops_no_rest_of_a_loaded_epoch(folder, name):
    def loaded(state=None):
        pipe = RESUMED[name](up.ExamplePipe(folder, ID, batch_size=4, shuffle=True))
        if state:
            pipe.load_state_dict(state)
        return pipe

    pipe = loaded()
    pipe.set_epoch(2)
    before = pipe.state_dict()
    steps, states = zip(*[(plain(batch), pipe.state_dict()) for batch in pipe], strict=True)
    later = plain(list(pipe))
    resumed = loaded(states[1])
    for epoch in (0, 3):
        with pytest.raises(ValueError, match="left of epoch 2"):
            resumed.set_epoch(epoch)
    resumed.set_epoch(2)
    assert plain(list(resumed)) == list(steps[2:])
    for state in (before, states[-1]):
        resumed = loaded(state)
        resumed.set_epoch(3)
        assert plain(list(resumed)) == later


def test_a_users_object_with_a_cursor_hides_no_pipe(folder):
    wrapper = Wrapper(up.ExamplePipe(folder, ID, batch_size=4))
    wrapper._cursor = wrapper.producer = 0
    outer = up.to_device(wrapper, "cpu")
    assert len(batches(outer)) == 6 and outer.stats().records == 24


@pytest.mark.parametrize("name", ["batch_transform", "collate"])
def test_as_map_drops_no_function(folder, name):
    pipe = up.ExamplePipe(folder, ID, batch_size=4, **{name: lambda batch: 0})
    with pytest.raises(ValueError, match=rf"replace\({name}=None\)"):
        pipe.as_map()
    assert ids([pipe.replace(**{name: None}).as_map()[3]]) == [3]


def test_split_puts_no_record_into_two_parts(folder):
    with pytest.raises(ValueError, match="twice"):
        up.ExamplePipe(folder, ID, records=[1, 2, 1, 3]).split([0.5, 0.5])


def test_a_look_at_the_stack_keeps_nothing_of_a_callers_alive(folder):
    """The caller stands for the Hugging Face Trainer, whose variables a pipe must read."""
    code = """def fetch(self, pipe):
        tensor = torch.ones(1)
        alive = weakref.ref(tensor)
        list(islice(pipe, 1))
        del tensor
        gc.collect()
        return alive() is not None
    """
    for module in ("transformers.trainer", "users_own"):
        names = {"torch": torch, "weakref": weakref, "islice": islice, "gc": gc, "__name__": module}
        exec(code, names)
        assert not names["fetch"](None, up.ExamplePipe(folder, ID))
