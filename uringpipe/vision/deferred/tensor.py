"""The deferred tensor, which `ToTensor` and its kind make of a deferred image."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

import torch

from uringpipe.columns import nested
from uringpipe.draws import wrapping
from uringpipe.vision.deferred.pending import Deferred, Pending, pending_of, rendered
from uringpipe.vision.recipes.values import Form, Uncovered

# With only numbers and dtypes as their other arguments, these change what the levels stand for.
_ARITHMETIC = "add sub mul div __add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__"
_ON_ITSELF = "add_ sub_ mul_ div_ __iadd__ __isub__ __imul__ __itruediv__"
_CASTS = {getattr(torch.Tensor, name) for name in ("to", "float", "half", "double", "bfloat16")}
_BY_VALUE = {*_CASTS, *(getattr(torch.Tensor, name) for name in _ARITHMETIC.split())}
_IN_PLACE = {getattr(torch.Tensor, name) for name in _ON_ITSELF.split()}


def _with_pixels(arguments: Any) -> Any:
    return nested.map_leaves(lambda _, each: rendered(each), arguments, (dict, list, tuple))


class DeferredTensor(Deferred, torch.Tensor):
    """[C, H, W]. Once it has been rendered, it passes everything on to the tensor of its pixels."""

    plain_class: ClassVar[type[torch.Tensor]] = torch.Tensor
    _pixels: torch.Tensor | None = None
    _aliases: Sequence["weakref.ref[DeferredTensor]"] = ()  # that share its pixels, and itself

    def _with_aliases(self) -> list["DeferredTensor"]:
        return [each for alias in self._aliases if (each := alias()) is not None] or [self]

    def change_to(self, pending: Pending) -> "DeferredTensor":
        """In place."""
        for each in self._with_aliases():
            each.pending = pending.held_as(Form("tensor", each.plain_class))
        return self

    def rendered(self) -> torch.Tensor:
        if (pending := self.pending) is not None:
            pixels = pending.render(True)
            for each in self._with_aliases():
                each._pixels = pixels.as_subclass(each.plain_class)
                each.pending = None
        if self._pixels is None:  # torchvision gives a result the class of its input
            self._pixels = wrapping.own_values(self).as_subclass(self.plain_class)
        return self._pixels

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        pending = pending_of(args[0]) if args and not kwargs else None
        if pending and (function in _BY_VALUE or function in _IN_PLACE):
            with suppress(Uncovered):
                return _by_value(args[0], pending, function, args[1:])
        return function(*_with_pixels(args), **_with_pixels(kwargs or {}))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For what passes over `__torch_function__`, as `torch.tensor(image)` does."""
        return function(*_with_pixels(args), **_with_pixels(kwargs or {}))

    # These need no pixels.

    device = torch.device("cpu")
    layout = torch.strided
    is_cpu = True
    is_cuda = is_nested = is_sparse = False

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        if (pending := self.pending) is None:
            return self.rendered().shape
        return torch.Size((pending.values.channels, pending.height, pending.width))

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self.shape)

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self.rendered().dtype if self.pending is None else self.pending.values.dtype

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self.shape.numel() * self.dtype.itemsize

    def numel(self) -> int:
        return self.shape.numel()

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def dim(self) -> int:
        return len(self.shape)

    def size(self, dim: Any = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def contiguous(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        if self.pending and not (args or kwargs):
            return self
        return self.rendered().contiguous(*args, **kwargs)

    def requires_grad_(self, mode: bool = True) -> torch.Tensor:
        return self if self.pending and not mode else self.rendered().requires_grad_(mode)

    def as_subclass(self, cls: Any) -> Any:
        is_known = cls is torch.Tensor or cls.__module__.startswith("torchvision.tv_tensors._image")
        if self.pending and is_known:
            alias = deferred_tensor(self.pending.held_as(Form("tensor", cls)))
            together = [*self._with_aliases(), alias]
            references = list(map(weakref.ref, together))
            for each in together:
                each._aliases = references
            return alias
        return self.rendered().as_subclass(cls)


def _by_value(
    tensor: DeferredTensor, pending: Pending, function: Callable[..., Any], others: tuple[Any, ...]
) -> DeferredTensor:
    if not all(type(each) in (int, float, torch.dtype) for each in others):
        raise Uncovered
    name = function, others, tuple(map(type, others))
    result = pending.converted(lambda image: function(image, *others), name)
    if function in _IN_PLACE:
        return tensor.change_to(result)
    is_same = function in _CASTS and result.values.dtype == pending.values.dtype
    return tensor if is_same else deferred_tensor(result)


@cache
def class_for(kind: type[torch.Tensor]) -> type[DeferredTensor]:
    """torchvision tells an image from other tensors by its class."""
    if kind is torch.Tensor:
        return DeferredTensor
    return type(
        kind.__name__, (DeferredTensor, kind), {"__module__": __name__, "plain_class": kind}
    )


def deferred_tensor(pending: Pending) -> DeferredTensor:
    values = pending.values
    shape = values.channels, pending.height, pending.width
    tensor = wrapping.tensor_without_memory(
        class_for(values.form.tensor_class), shape, values.dtype
    )
    tensor.pending = pending
    return tensor
