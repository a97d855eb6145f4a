"""The one place that puts wrappers in other libraries, and that uses their private names.

A wrapper acts only for a pipe's own threads or images, and otherwise calls the original.
Tried with Python 3.11, NumPy 2.4, torch 2.13, Pillow 13, torchvision 0.17 and 0.28, timm 0.9 and
1.0, and albumentations 2.0.8.
"""

import sys
from collections.abc import Callable, Iterable
from functools import update_wrapper
from types import ModuleType
from typing import Any, TypeVar

import torch

Function = Callable[..., Any]
_CPU = torch.device("cpu")
Tensor = TypeVar("Tensor", bound=torch.Tensor)


class StandIn:
    """A function in the place of `original`, which tables of functions take for that one.

    Compilers such as Numba know a library's functions by such tables.
    """

    def __init__(self, original: Function, module: ModuleType, name: str) -> None:
        update_wrapper(self, original, updated=())
        self.original = original
        self.name = name
        self.__module__ = module.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.original(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.original

    def __hash__(self) -> int:
        return hash(self.original)

    def __reduce__(self) -> str:
        return self.name


def wrap(owner: object, name: str, make: Callable[[Function], Function]) -> None:
    """Replaces an attribute of a class, a module or an object with what `make` makes of it."""
    setattr(owner, name, make(getattr(owner, name)))


def replace_functions(pairs: Iterable[tuple[Function, Function]]) -> None:
    """Puts each wrapper in its original's place in every module, as `from m import f` copies it."""
    wrappers = {id(original): wrapper for original, wrapper in pairs}
    for module in list(sys.modules.values()):
        if not issubclass(type(module), ModuleType):
            continue
        # Lazy modules import themselves when any attribute is asked for in the usual way.
        names = object.__getattribute__(module, "__dict__")
        for name, value in list(names.items()):
            if id(value) in wrappers:
                names[name] = wrappers[id(value)]


def tensor_without_memory(kind: type[Tensor], shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """One whose class has to answer for every operation, as torch's manual describes."""
    return torch.Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=_CPU)


def own_values(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor over the memory of one whose class would otherwise answer for it."""
    with _dispatcher._DisableTorchDispatch(), _dispatcher.DisableTorchFunctionSubclass():
        return tensor.detach()


def policy_operations(step: object) -> dict[str, Any]:
    """The table of a policy of torchvision.transforms.v2, with a function for each magnitude."""
    return getattr(step, "_AUGMENTATION_SPACE", {})


def policies(step: object) -> Any:
    """What v2.AutoAugment chooses among."""
    return getattr(step, "_policies", None)


def transformed_types(step: object) -> tuple[Any, ...]:
    """What a step of torchvision.transforms.v2 acts on. It passes anything else by."""
    return getattr(step, "_transformed_types", ())


# torch reserves this dispatch key for generators from outside. A thread can turn it on for itself,
# and only the operators that have a kernel for it then cost more. A TorchDispatchMode would slow
# every operator, and sets flags for the whole process that turn torch.compile off.
_KEY = "CustomRNGKeyId"
_dispatcher: Any = torch._C
_PARSED_KEY = _dispatcher._dispatch_key_parse(_KEY)  # twenty times as quick as its name
_registrations: list[object] = []  # each lasts as long as it is referenced


def divert_torch_draws(is_on: bool) -> None:
    """Whether this thread's draws go to the generators of `intercept_torch_draws`."""
    _dispatcher._dispatch_tls_set_dispatch_key_included(_PARSED_KEY, is_on)


def _seeding(operator: Function, place: int, generator_for: Function) -> Function:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        # Arguments at their defaults are left out from the end, so a generator in `args` was given.
        if place >= len(args) and kwargs.get("generator") is None:
            tensors = (each for each in args if isinstance(each, torch.Tensor))
            device = kwargs.get("device") or next(tensors, kwargs.get("out"))
            kwargs["generator"] = generator_for(getattr(device, "device", device))
        divert_torch_draws(False)
        try:
            return operator(*args, **kwargs)
        finally:
            divert_torch_draws(True)

    return kernel


def intercept_torch_draws(generator_for: Callable[[torch.device | None], object]) -> None:
    """Gives a generator to each operator that takes one. All of torch's draws end in those."""
    others = _dispatcher._dispatch_library("IMPL", "_", _KEY)
    others.fallback_fallthrough()
    library: Any = torch.library.Library("aten", "IMPL", _KEY)  # type: ignore[no-untyped-call]
    for schema in _dispatcher._jit_get_all_schemas():
        space, _, name = schema.name.partition("::")
        if space != "aten" or "Generator? generator" not in str(schema):
            continue
        operator = getattr(getattr(torch.ops.aten, name), schema.overload_name or "default")
        place = [argument.name for argument in schema.arguments].index("generator")
        library.impl(operator, _seeding(operator, place, generator_for))
    _registrations.extend([others, library])
