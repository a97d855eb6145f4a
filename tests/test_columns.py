"""Indexing and padding of columns, against lists and against torch."""

from collections import UserDict
from types import MappingProxyType

import numpy as np
import pytest
import torch
from data_sets import ID, numbered, plain
from torch.nn.utils.rnn import pad_sequence

import uringpipe as up


def ragged(rows, join=torch.cat):
    return up.Ragged(join(rows), torch.tensor([0, *map(len, rows)]).cumsum(0))


def lists_of(rows):
    return ragged(rows, lambda rows: ragged([inner for row in rows for inner in row]))


WORDS = [b"a", b"", b"ccc", b"dd", b"e" * 900]
NUMBERS = [torch.arange(n) + 10 * n for n in (2, 0, 3, 1, 900)]
COLUMNS = {
    "bytes": up.BytesColumn(WORDS),
    "numbers": ragged(NUMBERS),
    "bfloat16": ragged([row.bfloat16() for row in NUMBERS]),
    "lists of bytes": up.Ragged(up.BytesColumn(WORDS), torch.tensor([0, 2, 2, 3, 3, 5])),
    "lists of strings": up.Ragged(list("abcde"), torch.tensor([0, 2, 2, 3, 3, 5])),
    "lists of lists": lists_of([NUMBERS[:n] for n in (2, 0, 3, 1, 5)]),
    "offsets from 1": up.Ragged(torch.arange(9), torch.tensor([1, 2, 2, 5, 6, 8])),
}
MASK = [True, False, True, True, False]
INDICES = [
    *(slice(1, 4), slice(None, None, 2), slice(4, 2), slice(-2, 99)),
    *(torch.tensor(MASK), np.array(MASK), MASK, torch.zeros(5, dtype=torch.bool)),
    *(torch.tensor([4, 0, 0, -2]), torch.tensor([3], dtype=torch.int32), np.array([1, 4]), []),
]


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_is_indexed_as_a_tensor_is(name):
    column = COLUMNS[name]
    rows = plain(column)
    for index in INDICES:
        chosen = column[index]
        assert type(chosen) is type(column)
        assert plain(chosen) == [rows[row] for row in torch.arange(5)[index].tolist()]
        assert chosen.lengths.tolist() == list(map(len, plain(chosen)))
    assert all(plain(column[one]) == rows[3] for one in (3, -2, np.int64(3), torch.tensor(3)))
    for wrong in ([5], [-6], torch.tensor(MASK[1:]), torch.zeros(2), torch.zeros(1, 1, dtype=int)):
        with pytest.raises(IndexError):
            column[wrong]


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32, torch.bfloat16, torch.bool])
@pytest.mark.parametrize(("most", "shape"), [(4, ()), (500, ()), (5, (3,)), (9, (40, 2))])
def test_padded_equals_pad_sequence(dtype, most, shape):
    rng = np.random.default_rng(most)
    lengths = [0, *rng.integers(most, size=9)]
    rows = [torch.from_numpy(rng.integers(0, 50, (n, *shape))).to(dtype) for n in lengths]
    expected = pad_sequence(rows, batch_first=True, padding_value=1)
    torch.testing.assert_close(ragged(rows).padded(1), expected, rtol=0, atol=0)
    assert torch.equal(ragged(rows).padded(1, length=2), expected[:, :2])
    assert ragged(rows)[:0].padded().shape == (0, 0, *shape)


def test_padding_passes_gradients_on():
    values = torch.ones(3, requires_grad=True)
    up.Ragged(values, torch.tensor([0, 1, 3])).padded(length=1).sum().backward()
    assert values.grad.tolist() == [1, 1, 0]


def test_by_key_gives_each_keys_lists_together():
    rows = [[torch.arange(n) + 10 * n for n in own] for own in ((1, 0, 2), (3, 4, 0))]
    by_key = lists_of(rows).by_key()
    assert plain(by_key) == [row[key].tolist() for key in range(3) for row in rows]
    assert by_key.lengths.tolist() == [1, 3, 0, 4, 2, 0]
    assert len(lists_of(rows)[:0].by_key()) == 0
    for name in ("numbers", "lists of lists"):
        with pytest.raises(ValueError, match="same number of lists"):
            COLUMNS[name].by_key()


@pytest.mark.parametrize("kind", [UserDict, MappingProxyType])
def test_any_mapping_is_batched_as_a_dict_is(tmp_path, kind):
    def prepare(record):
        return kind({"id": record["id"], "inner": kind({"twice": 2 * record["id"]})})

    pipe = up.ExamplePipe(numbered(tmp_path, [3]), ID)
    for (batch,) in (
        pipe.replace(batch_size=3, transform=prepare),
        up.rebatch(pipe.replace(transform=prepare), 3),
        up.rebatch(pipe, 3, transform=prepare),
        up.rebatch(pipe, 3, lambda record: [prepare(record)]),
    ):
        assert batch["id"].tolist() == [0, 1, 2] and batch["inner"]["twice"].tolist() == [0, 2, 4]
