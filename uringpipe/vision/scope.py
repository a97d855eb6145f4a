"""Says whether the code that a thread is running was given deferred images."""

import threading


class Scope:
    """A context for one record. Where it `defers`, the libraries' steps list actions.

    Whoever enters one renders what the code returns. A mapper that is called within one sets
    `defers`, and then leaves the rendering of its images to that owner.

    An image that `is_paired` must move as another does, which goes through its code in another
    call. So each step runs in its library with generators of its own, and can't shift the draws
    of the next.
    """

    __slots__ = ("_outer", "defers", "is_paired")

    def __init__(self, defers: bool, is_paired: bool = False) -> None:
        self.defers = defers
        self.is_paired = is_paired

    def __enter__(self) -> "Scope":
        self._outer = thread.scope
        thread.scope = self
        return self

    def __exit__(self, *_: object) -> None:
        thread.scope = self._outer


class _Thread(threading.local):
    scope: Scope | None = None


thread = _Thread()


def is_deferring() -> bool:
    scope = thread.scope
    return scope is not None and scope.defers


def is_paired() -> bool:
    scope = thread.scope
    return scope is not None and scope.is_paired


def leave_to_owner() -> bool:
    """Whether there is a scope whose owner will render deferred images."""
    if thread.scope is not None:
        thread.scope.defers = True
    return thread.scope is not None
