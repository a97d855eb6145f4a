"""What only a GPU can show: pinned memory, streams, and columns that live on the device."""

import json
from itertools import islice

import pytest
import torch
from data_sets import ID, batches, needs_cuda, numbered, plain, script
from pictures import encode, picture
from torch.utils.data import DataLoader

import uringpipe as up

pytestmark = needs_cuda

FEATURES = {
    **ID,
    "image": up.ImageFeature((64, 64), crop="random_resized", flip=True),
    "tokens": up.VarLenFeature(torch.int64),
    "name": up.FixedLenFeature((), bytes),
}


@pytest.fixture
def pipe(tmp_path):
    with up.RecordWriter(tmp_path / "a") as writer:
        for id in range(96):
            image, tokens = encode(picture(seed=id)), list(range(id, id + 1 + id % 7))
            writer.write({"id": id, "image": image, "tokens": tokens, "name": b"%d" % id})
    return up.ExamplePipe(tmp_path / "a", FEATURES, batch_size=4, shuffle=True)


def occupy_stream():
    """Some milliseconds of work, so that what is queued after it runs well after the host."""
    square = torch.ones(4096, 4096, device="cuda")
    square @ square @ square


class Boxes(torch.Tensor):
    pass


def grid():
    return torch.arange(24.0).view(1, 2, 3, 4)


KINDS = {
    "subclass": lambda: grid().as_subclass(Boxes),
    "expanded": lambda: torch.arange(3).expand(2, 3),
    "strided": lambda: grid()[..., ::2],
    "channels last": lambda: grid().contiguous(memory_format=torch.channels_last),
    "empty": lambda: torch.ones(0, 4),
    "scalar": lambda: torch.tensor(True),
    "bfloat16": lambda: grid().bfloat16(),
    "uint16": lambda: grid().to(torch.uint16),
    "conjugate": lambda: (grid() * 1j).conj(),
    "with a gradient": lambda: grid().requires_grad_(),
    "pinned": lambda: grid().pin_memory(),
    "there already": lambda: grid().cuda(),
    "sparse": lambda: grid().to_sparse(),
    "sparse rows": lambda: torch.eye(3).to_sparse_csr(),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(2), torch.zeros(3)]),
    "jagged": lambda: torch.nested.nested_tensor(
        [torch.ones(2), torch.zeros(3)], layout=torch.jagged
    ),
}


@pytest.mark.filterwarnings("ignore:.*(prototype|beta)")
@pytest.mark.parametrize("kind", KINDS)
def test_a_tensor_arrives_as_its_own_to_would_send_it(kind):
    tensor = KINDS[kind]()
    (moved,), wanted = up.to_device([tensor], "cuda"), tensor.to("cuda")
    assert type(moved) is type(wanted) and moved.requires_grad == wanted.requires_grad
    if wanted.is_nested:
        moved, wanted = moved.unbind(), wanted.unbind()
    torch.testing.assert_close(moved, wanted, rtol=0, atol=0, check_stride=True)


def last_values(source, before_each=lambda: None):
    """Read on a stream of the loop's own, and only looked at in the end, so the host runs ahead."""
    with torch.cuda.stream(torch.cuda.Stream()):
        lasts = []
        for batch in up.to_device(source, "cuda"):
            before_each()
            lasts.append(batch[-1].clone())
        return torch.stack(lasts).tolist()


def test_a_slow_kernel_never_sees_a_later_batch():
    source = (torch.full((1000,), number) for number in range(30))
    assert last_values(source, before_each=occupy_stream) == list(range(30))


def test_a_quick_kernel_waits_for_a_batch_that_is_made_on_the_device():
    def source():
        for number in range(100, 130):
            occupy_stream()
            yield torch.full((1000,), number, device="cuda")

    assert last_values(source()) == list(range(100, 130))


@pytest.mark.parametrize("pin_memory", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_those_of_the_cpu(pipe, workers, pin_memory):
    on_cpu = DataLoader(pipe.replace(), None, num_workers=workers)
    on_gpu = up.to_device(
        DataLoader(pipe, None, num_workers=workers, pin_memory=pin_memory), "cuda"
    )
    for _ in range(2):  # the second epoch forks a process that has used CUDA
        held = list(on_gpu)
        assert all(batch["image"].is_cuda and batch["tokens"].offsets.is_cuda for batch in held)
        assert plain(held) == plain(list(on_cpu))


def test_a_state_counts_what_was_handed_over(pipe):
    expected, first = batches(pipe.replace()), up.to_device(pipe.replace(), "cuda", prefetch=4)
    iterator = iter(first)
    taken = batches(islice(iterator, 5))
    second = up.to_device(pipe, "cuda")
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert taken + batches(second) == expected


def test_pin_memory_reaches_a_ragged(tmp_path):
    features = {"id": up.VarLenFeature(torch.int64)}
    pipe = up.ExamplePipe(numbered(tmp_path, [4]), features, batch_size=4)
    (batch,) = DataLoader(pipe, batch_size=None, pin_memory=True)
    assert batch["id"].values.is_pinned()
    assert batch["id"].to("cuda").padded().tolist() == [[0], [1], [2], [3]]


def test_a_ragged_is_pinned_and_works_on_the_device(pipe):
    ragged = next(iter(DataLoader(pipe, None, pin_memory=True)))["tokens"]
    assert ragged.values.is_pinned() and ragged.offsets.is_pinned()
    moved = ragged.to("cuda", non_blocking=True)
    for rows in (slice(None), slice(1, 3), slice(None, None, -2)):
        torch.testing.assert_close(moved[rows].padded(-1), ragged[rows].padded(-1).cuda())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_normalize(pipe, dtype):
    images = next(iter(pipe))["image"]
    wanted = up.vision.normalize(images, dtype=dtype).cuda()
    torch.testing.assert_close(up.vision.normalize(images.cuda(), dtype=dtype), wanted)


def test_batches_stay_on_the_cpu_under_another_default_device(pipe):
    expected = plain(list(pipe.replace()))
    with torch.device("cuda"):
        held = list(pipe)
    assert all(batch["image"].is_cpu and batch["tokens"].offsets.is_cpu for batch in held)
    assert plain(held) == expected


def test_the_thread_is_on_its_device():
    last = torch.cuda.device_count() - 1
    assert list(up.to_device((torch.cuda.current_device() for _ in "a"), last)) == [last]


def test_a_program_ends_in_the_middle_of_a_pass(tmp_path):
    code = """
        import sys, torch, uringpipe as up
        features = {"id": up.FixedLenFeature((), torch.int64)}
        kept = iter(up.to_device(up.ExamplePipe(sys.argv[1], features, batch_size=2), "cuda"))
        print(next(kept)["id"].tolist())
    """
    assert script(code, numbered(tmp_path, [5000])).stdout == "[0, 1]\n"
