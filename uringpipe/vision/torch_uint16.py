"""Fills the gaps in torch's support for uint16, for one thread's calls.

Handing torchvision int32 in its place would change what counts as white.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def _widened(value: Any) -> Any:
    return value.int() if getattr(value, "dtype", None) == torch.uint16 else value


class WholeUint16(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        narrows = any(each is torch.uint16 for each in (*args, kwargs.get("dtype")))
        if function is torch.Tensor.to and narrows and args[0].is_floating_point():
            # A cubic filter overshoots, and torchvision clamps that only for uint8.
            args = (args[0].clamp(0, 65535), *args[1:])
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            if "not implemented for 'UInt16'" not in str(error):
                raise
        result = function(*(wide := list(map(_widened, args))), **kwargs)
        if result is wide[0] or result is None:  # it worked in place
            return args[0].copy_(wide[0])
        return result.to(torch.uint16) if getattr(result, "dtype", None) == torch.int32 else result


def whole_uint16_for(*values: Any) -> AbstractContextManager[Any]:
    """A context for calls on these values, which slows them only if one of them needs it."""
    is_needed = any(str(getattr(value, "dtype", "")).endswith("uint16") for value in values)
    return WholeUint16() if is_needed else nullcontext()
