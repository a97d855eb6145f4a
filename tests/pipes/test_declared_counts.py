"""A kind of pipe that is told its files' counts, as one over a prepared data set is."""

import os

import pytest
from data_sets import ID, flat, ids, numbered, until_error
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.sources.native import origin_of
from uringpipe.sources.tfrecord.example_columns import to_fields
from uringpipe.sources.tfrecord.examples import Examples
from uringpipe.sources.tfrecord.index.declared import Declared
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource

COUNTS = (130, 0, 1, 269, 100)
RANGES = ((400, 500), (17, 390), (120, 135))
CHOSEN = flat(range(*each) for each in RANGES)


class Told(ReadingPipe):
    def __init__(self, files, counts=COUNTS, ranges=None, **options):
        parsing, declared = Examples(to_fields(ID)), Declared(counts, "info.json", ranges)
        super().__init__(lambda given: TFRecordSource(given, parsing, declared), files, options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("told"), COUNTS, padding=300)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("records", [None, slice(90, -5)])
def test_counts_serve_a_pass_with_no_scan(folder, cache, backend, shuffle, records):
    options = {"shuffle": shuffle, "shuffle_bytes": 40_000, "batch_size": 16, "records": records}
    wanted, got = CHOSEN[records or slice(None)], []
    for rank in range(3):
        pipe = Told(folder, ranges=RANGES, rank=rank, world_size=3, channel_bytes=20_000, **options)
        batches, states = [], []
        for batch in pipe:
            batches.append(batch["id"].tolist())
            states.append(pipe.state_dict())
        assert len(batches) == len(pipe)
        pipe = pipe.replace(channel_bytes=1 << 20)
        pipe.load_state_dict(states[3])
        assert ids(pipe) == flat(batches[4:])
        got += flat(batches)
    assert sorted(got) == sorted(wanted)
    assert (got == wanted) != shuffle
    loader = DataLoader(Told(folder, ranges=RANGES, **options), None, num_workers=2)
    assert sorted(ids(loader)) == sorted(wanted)
    assert not os.listdir(cache)


def test_a_pass_stops_reading_a_file_after_its_last_record(tmp_path):
    pipe = Told(
        numbered(tmp_path, [2000], padding=1000), (2000,), ((0, 10),), channel_bytes=1 << 16
    )
    assert ids(pipe) == list(range(10))
    assert pipe.stats().bytes_read < 100_000


def test_subsets_count_within_the_ranges(folder):
    pipe, picks = Told(folder, ranges=RANGES), [480, 3, 3, 100, 99]
    wanted = [CHOSEN[pick] for pick in picks]
    assert ids(pipe.replace(records=picks)) == wanted
    assert ids(pipe.replace(records=picks, index=False)) == wanted
    assert ids(pipe.as_map().__getitems__(picks)) == wanted
    assert sorted(ids(pipe.replace(shuffle="global"))) == sorted(CHOSEN)
    assert sorted(flat(map(ids, pipe.split([0.5, 0.5])))) == sorted(CHOSEN)
    for other in (Told(folder, ranges=RANGES[:2]), up.ExamplePipe(folder, ID)):
        with pytest.raises(ValueError, match="another part of the data set"):
            other.load_state_dict(pipe.state_dict())


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True}, {"shuffle": "global"}, {"on_error": "skip"}]
)
@pytest.mark.parametrize("said", [0, 268, 270])
def test_a_file_that_disagrees_is_an_error(folder, options, said):
    _, error = until_error(Told(folder, (130, 0, 1, said, 100), **options))
    assert isinstance(error, up.CorruptRecordError)
    assert f"part-00003 has 269 records, and info.json says that it has {said}" in str(error)


class Places(Parsing):
    shows_numbers = True

    def parser(self, source, names, context):
        def fill(rows, batch):
            columns = (origin_of(names, batch, what) for what in ("number", "path", "offset"))
            rows.columns = list(zip(*columns, batch.take_payloads(), strict=True))

        return fill, None


class Placed(ReadingPipe):
    def __init__(self, files, **options):
        super().__init__(lambda given: TFRecordSource(given, Places()), files, options)


@pytest.mark.parametrize("records", [None, [499, 130, 131, 0]])
def test_a_row_knows_its_place_in_the_whole_data_set(folder, records):
    payloads, rows = list(up.RecordPipe(folder)), list(Placed(folder, records=records))
    assert [row[0] for row in rows] == (records or list(range(500)))
    for number, path, offset, payload in rows:
        with open(path, "rb") as file:
            file.seek(offset + 12)
            assert file.read(len(payload)) == payload == payloads[number]
    with pytest.raises(ValueError, match="index=False"):
        list(Placed(folder, index=False))
