"""Tells what a transform is made of, without importing its library."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from time import perf_counter
from types import FunctionType
from typing import Any

import torch

LIBRARIES = ("torchvision", "timm", "albumentations")

_HOMES = (*LIBRARIES, "torch.", "albucore", "uringpipe.")  # of their methods

# The libraries' classes that move no pixel, beside albumentations' ImageOnlyTransforms.
_STILL = """
    ColorJitter Grayscale RandomGrayscale RGB RandomChannelPermutation RandomPhotometricDistort
    GaussianBlur GaussianNoise JPEG RandomInvert RandomPosterize RandomSolarize RandomEqualize
    RandomAutocontrast RandomAdjustSharpness RandomErasing Normalize Identity ToDtype NoOp
    ConvertImageDtype ToTensor PILToTensor ToImage ToPureTensor ToPILImage MaybeToTensor
    MaybePILToTensor ToNumpy ToTensorV2 CoarseDropout
"""
STILL_NAMES = frozenset(_STILL.split())

# The seconds that steps have taken in Python in this process, by `timed_as`, for `probe`.
python_s: defaultdict[object, float] = defaultdict(float)


def identity(step: Any) -> tuple[str, str]:
    """The library and the class. A user's subclass is of no library."""
    return type(step).__module__.partition(".")[0], type(step).__qualname__


def _function_in(step: Any) -> Any:
    if isinstance(step, partial):
        return _function_in(step.func)
    return getattr(step, "lambd", step) if identity(step) == ("torchvision", "Lambda") else step


def name_of(step: Any) -> str:
    step = _function_in(step)
    return str(getattr(step, "__name__", type(step).__name__))


def full_name(step: Any) -> str:
    return f"{name_of(step)} ({getattr(_function_in(step), '__module__', 'builtins')})"


def timed_as(step: Any) -> object:
    """A function's code, or else the class."""
    function = vars(step).get("lambd") if type(step).__name__ == "Lambda" else step
    return function.__code__ if isinstance(function, FunctionType) else type(step)


def timed(step: Any, call: Callable[[], Any]) -> Any:
    """Makes a call that runs this step in Python."""
    start = perf_counter()
    result = call()
    python_s[timed_as(step)] += perf_counter() - start
    return result


def _derives_from(step: Any, module: str) -> bool:
    return any(base.__module__.startswith(module) for base in type(step).__mro__)


def is_albumentations(transform: Any) -> bool:
    return _derives_from(transform, "albumentations.") and callable(transform)


def is_torchvision(transform: Any) -> bool:
    if isinstance(transform, partial):
        return is_torchvision(transform.func)
    if isinstance(transform, torch.nn.Sequential):
        return any(map(is_torchvision, transform))
    is_function = str(getattr(transform, "__module__", None)).startswith("torchvision.")
    return callable(transform) and (is_function or _derives_from(transform, "torchvision."))


def is_first_api(step: Any) -> bool:
    """Whether it knows only images, as those of timm and of `torchvision.transforms` do."""
    return identity(step)[0] in ("torchvision", "timm") and not is_second_api(step)


def is_second_api(step: Any) -> bool:
    return type(step).__module__.startswith("torchvision.transforms.v2")


def _is_of_a_library(value: Any) -> bool:
    return is_torchvision(value) or is_albumentations(value) or identity(value)[0] == "timm"


def is_wrapper(step: Any) -> bool:
    """Whether it is the user's own code, in no class of a library's."""
    return not _is_of_a_library(step) and not isinstance(step, torch.nn.Sequential)


def _children(step: Any) -> list[Any]:
    listed = getattr(step, "transforms", None)
    if is_albumentations(step) and not hasattr(step, "check_each_transform"):
        return []  # ColorJitter lists its functions there
    if isinstance(listed, list | tuple):
        return list(listed)
    if isinstance(step, torch.nn.Sequential | torch.nn.ModuleList):
        return list(step)
    if isinstance(listed, torch.nn.ModuleList):
        return list(listed)
    if isinstance(step, partial):
        held = [*_children(step.func), *step.args, *step.keywords.values()]
    else:
        owner = step.__self__ if inspect.ismethod(step) else step
        held = list(getattr(owner, "__dict__", {}).values()) if is_wrapper(step) else []
    if isinstance(step, torch.nn.Module):
        held += step.children()
    if inspect.isfunction(step):
        names = inspect.getclosurevars(step)
        held += [*names.nonlocals.values(), *names.globals.values()]
    return [each for value in held for each in _steps_in(value)]


def _steps_in(value: Any) -> list[Any]:
    """A list or a dict is read only as far as it holds steps, as it may be long."""
    items = value.values() if isinstance(value, dict) else value
    if not isinstance(value, list | tuple | dict):
        items = [value]
    return list(
        takewhile(lambda each: _is_of_a_library(each) and not inspect.isroutine(each), items)
    )


def parts_of(transform: Any) -> Iterator[Any]:
    """The transform, and all that it is composed of. A wrapper has the libraries' that it holds."""
    yield transform
    for child in _children(transform):
        yield from parts_of(child)


def albumentations_in(transform: Any) -> list[Any]:
    """The outermost parts that are albumentations', with those for boxes or keypoints first."""
    if is_albumentations(transform):
        return [transform]
    found = {id(each): each for child in _children(transform) for each in albumentations_in(child)}
    return sorted(found.values(), key=lambda each: not getattr(each, "processors", None))


def leaves_of(transform: Any) -> list[Any]:
    """The parts that aren't composed of others."""
    return [part for part in parts_of(transform) if not _children(part)]


def is_still(step: Any) -> bool:
    """Whether it is known to move no pixel."""
    if any(kind.__name__ == "ImageOnlyTransform" for kind in type(step).__mro__):
        return True
    library, name = identity(step)
    if children := _children(step):
        return library in (*LIBRARIES, "torch") and all(map(is_still, children))
    return library in LIBRARIES and name in STILL_NAMES


def _home_of(method: Any) -> str:
    """Where its code was written, whatever name a decorator has given it."""
    if isinstance(method, FunctionType):
        return str(method.__globals__.get("__name__"))
    return LIBRARIES[0] if isinstance(method, type) else type(method).__module__


def is_customised(step: Any) -> bool:
    """Whether a library's step has a hook, or a method or a table that isn't the library's."""
    kind = type(step)
    for name, value in vars(step).items():
        usual = getattr(kind, name, None)
        if ("hook" in name and value) or callable(usual) or isinstance(usual, dict):
            return True
    # All modules share the methods of nn.Module, which tools such as profilers replace.
    bases = [base for base in kind.__mro__ if base.__module__.startswith(LIBRARIES)]
    members = (each for base in bases for name, each in vars(base).items() if name != "__init__")
    methods = [getattr(each, "__func__", each) for each in members]
    return not all(_home_of(each).startswith(_HOMES) for each in methods if callable(each))


def takes_two(function: Any) -> bool:
    """Whether it asks for an image and then its target, as in `__call__(self, image, target)`."""
    if isinstance(function, torch.nn.Module):
        is_own = inspect.unwrap(type(function).__call__) is not torch.nn.Module.__call__
        function = function if is_own else function.forward
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    return sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) > 1
