"""What `rebatch` was given as `expand`: any number of steps in a row."""

from collections.abc import Callable, Sequence
from typing import Any

from uringpipe.streams.expand.each_record import AsTheyAre, ByFunction
from uringpipe.streams.expand.expander import Expander, ReadyMade, Setup
from uringpipe.streams.expand.windows import Windows
from uringpipe.streams.items import Runs

Expand = Callable[..., Any] | ReadyMade


def checked_steps(expand: Any) -> Sequence[Expand | None]:
    """There is always one, and None leaves the records as they are."""
    if expand is None:
        return [None]
    steps = list(expand) if isinstance(expand, list | tuple) else [expand]
    if not all(callable(step) or isinstance(step, ReadyMade) for step in steps):
        raise TypeError(f"expand must be callable, or a list of such steps, not {expand!r}")
    return steps or [None]


def settings_of(steps: Sequence[Expand | None]) -> Any:
    """What a state says of them."""
    if len(steps) > 1:
        return [settings_of([step]) for step in steps]
    if isinstance(steps[0], ReadyMade):
        return steps[0].settings()
    return None if steps[0] is None else "a function"


def expander_for(step: Expand | None, setup: Setup) -> Expander:
    if step is None:
        return AsTheyAre(setup)
    if callable(step) and type(step) is not Windows:  # a subclass's `__call__` is its own
        return ByFunction(step, setup)
    assert isinstance(step, ReadyMade)
    return step.expander(setup)


def counted(runs: Runs, expander: Expander, by_pipe: bool) -> Runs:
    """The same runs, each noted in the account of the expander that takes it."""
    account = expander.setup.account
    for run in runs:
        if run is not None:
            account.runs_in_vain += 1
            if by_pipe and (sizes := expander.sizes(run.items)) is not None:
                account.count_all(run.items.sources(), sizes)
            if by_pipe and account.estimate:
                account.estimate.count_all(run.items.sources(), run.items.data_sizes())
        yield run
        del run  # or its memory would be held while the next is awaited
