"""A new kind of pipe gets epochs, states and workers from the base class."""

from itertools import islice

from torch.utils.data import DataLoader

from uringpipe.pipes.base import Pipe
from uringpipe.pipes.producer import Producer


class Counting:
    open = True

    def __init__(self, epoch, done):
        self.epoch, self.done = epoch, done

    def items(self):
        while self.done < 4:
            self.done += 1
            yield 10 * self.epoch + self.done

    def position(self):
        return self.done

    def close(self):
        self.open = False


class Counter(Producer):
    kind = "counting"

    def start(self, epoch, position, alone, host):
        return Counting(epoch, position or 0)

    def length(self):
        return 4

    def settings(self):
        return {}


def test_three_methods_make_a_pipe():
    pipe, resumed = Pipe(Counter()), Pipe(Counter()).as_dataset()
    pipe.set_epoch(2)
    assert list(islice(pipe, 1)) == [21] and pipe.epoch == 3
    resumed.load_state_dict(pipe.state_dict())
    loader = DataLoader(resumed, batch_size=None, num_workers=1)
    assert list(loader) + list(loader) == [22, 23, 24, 31, 32, 33, 34] and len(loader) == 4
