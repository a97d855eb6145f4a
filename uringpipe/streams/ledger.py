"""Counts what each expander makes of each pipe's records."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.streams.items import UNKNOWN

# Pipes are very different if their records give this many times more, beyond sampling error.
_RATIO = 1.5
_DEVIATIONS = 3.5
# Work for an expander that has made nothing of more runs than this is no progress.
_MOST_RUNS_IN_VAIN = 2


class Account:
    """One expander's counts, by pipe. `later` are those of the expanders after it."""

    def __init__(self, pipes: int, later: "Sequence[Account]") -> None:
        self.inputs = np.zeros(pipes, np.int64)
        self.outputs = np.zeros(pipes, np.int64)  # items, or the tokens that it packs
        self.squares = np.zeros(pipes)  # of each input's outputs
        self.has_unknown = False  # whether it was given items whose pipe is hidden
        self.estimate: Account | None = None  # its inputs' sizes, in case it hides their pipes
        self.progress = 0
        self.runs_in_vain = 0  # that it was given since its last progress
        self._later = later

    def note_progress(self) -> None:
        """It has made an item, or is on its way to one. An epoch without that is an error."""
        self.runs_in_vain = 0
        if all(account.runs_in_vain <= _MOST_RUNS_IN_VAIN for account in self._later):
            self.progress += 1

    def count(self, source: int, outputs: int) -> None:
        if source == UNKNOWN:
            self.has_unknown = True
        else:
            self.inputs[source] += 1
            self.outputs[source] += outputs
            self.squares[source] += float(outputs) ** 2

    def count_all(self, sources: Ints, outputs: Ints) -> None:
        is_known = sources != UNKNOWN
        self.has_unknown |= not is_known.all()
        sources = sources[is_known]
        weights = outputs[is_known].astype(float)
        pipes = len(self.inputs)
        self.inputs += np.bincount(sources, minlength=pipes)
        self.outputs += np.bincount(sources, weights, pipes).astype(np.int64)
        self.squares += np.bincount(sources, weights**2, pipes)


class Ledger:
    """The accounts of a stream's expanders, in their order."""

    def __init__(self, pipes: int, expanders: int) -> None:
        self.accounts: list[Account] = []
        for _ in range(expanders):
            self.accounts = [Account(pipes, self.accounts), *self.accounts]

    @property
    def progress(self) -> int:
        return sum(account.progress for account in self.accounts)

    def _evidence(self) -> list[Account]:
        """Where an expander has hidden the pipes, the sizes of its inputs stand for the tokens."""
        for number, (account, following) in enumerate(pairwise(self.accounts)):
            if account.estimate and following.has_unknown:
                return [*self.accounts[:number], account.estimate]
        return self.accounts

    def uneven_means(self) -> dict[int, float] | None:
        """By pipe: what one of its records gives, if some surely give much more than others."""
        accounts = [account for account in self._evidence() if account.inputs.any()]
        if not accounts:
            return None
        pipes = np.flatnonzero(np.all([account.inputs for account in accounts], axis=0))
        means = np.ones(len(pipes))
        variances = np.zeros(len(pipes))  # of each mean's logarithm
        for account in accounts if len(pipes) else ():
            inputs = account.inputs[pipes]
            own = np.maximum(account.outputs[pipes], 0.5) / inputs
            spreads = account.squares[pipes] / inputs / own**2 - 1
            means *= own
            # A few equal records don't prove that all are.
            variances += np.maximum(np.maximum(spreads, spreads.mean()), 2 / inputs) / inputs
        margins = np.log(_RATIO) + _DEVIATIONS * np.sqrt(variances[:, None] + variances)
        if (np.log(means[:, None] / means) > margins).any():
            return dict(zip(pipes.tolist(), means.tolist(), strict=True))
        return None
