"""Writes an image's actions, or the program that lists them. See native/recipes.h.

Arithmetic on a `Number` isn't done but written down. Each function here takes plain numbers too,
so a formula reads the same whether it depends on the image and its draws or not.
"""

import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partialmethod
from itertools import count
from typing import Any, TypeAlias

from uringpipe.engine.jpeg import check_size
from uringpipe.engine.library import ffi, lib
from uringpipe.errors import ParseError

Value: TypeAlias = "Number | float"
Instruction: TypeAlias = tuple[int, int, int, int, float]

_ACTION = struct.Struct(f"q{lib.UP_ACTION_ARGUMENTS}d")
ACTION_BYTES = _ACTION.size

# Why programs refuse images, by the numbers that their results give.
_refusals = {0: "the recipe leaves nothing of an image, or draws an absurd number"}
_refusal_numbers = count(1)


@cache
def _number_of(refusal: str) -> int:
    number = next(_refusal_numbers)
    _refusals[number] = refusal
    return number


def check_listing(result: Any) -> None:
    """Raises if an `up_image_result` says that its actions can't be carried out."""
    if result.outcome == lib.UP_IMAGE_TOO_LARGE:
        check_size(result.height, result.width)
    if result.outcome == lib.UP_IMAGE_REFUSED:
        size = f"{result.width}x{result.height}"
        raise ParseError(f"{_refusals[result.refusal]}, which is {size} at that step")
    if result.outcome == lib.UP_IMAGE_NO_MEMORY:
        raise MemoryError("uringpipe ran out of memory while decoding an image")


@cache
def constant(name: str) -> int:
    """A member of one of the header's enums, such as "border_fill"."""
    return int(getattr(lib, f"UP_{name.upper()}"))


@cache
def _slot(kernel: str, argument: str) -> int:
    return int(ffi.offsetof(f"up_{kernel}_action", argument) // ffi.sizeof("double"))


def _arguments(kernel: str, named: dict[str, Any]) -> Iterator[tuple[int, Any]]:
    """The fields of the kernel's struct, each after its place. Those left out are zero."""
    for name, given in named.items():
        if type(given) is tuple:
            yield from enumerate(given, _slot(kernel, name))
        else:
            yield _slot(kernel, name), given


def unpacked(actions: bytes) -> Iterator[tuple[int, list[float]]]:
    """Each action's kernel and arguments."""
    return ((kernel, arguments) for kernel, *arguments in _ACTION.iter_unpack(actions))


class Number:
    """The result of an instruction. A condition is 1 or 0.

    Two numbers with one `formula` are equal for every image and key, in whichever programs.
    """

    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to this class

    def __init__(self, program: "Program", place: int, formula: int, is_drawn: bool) -> None:
        self.program = program
        self.place = place
        self.formula = formula
        self.is_drawn = is_drawn

    def _left(self, operation: str, other: Value) -> "Number":
        return self.program.write(operation, self, other)

    def _right(self, operation: str, other: Value) -> "Number":
        return self.program.write(operation, other, self)

    __add__ = __radd__ = partialmethod(_left, "add")
    __mul__ = __rmul__ = __and__ = __rand__ = partialmethod(_left, "multiply")
    __sub__, __rsub__ = partialmethod(_left, "subtract"), partialmethod(_right, "subtract")
    __truediv__, __rtruediv__ = partialmethod(_left, "divide"), partialmethod(_right, "divide")
    __lt__, __gt__ = partialmethod(_left, "less"), partialmethod(_right, "less")

    def __le__(self, other: Value) -> "Number":
        return 1 - (self > other)

    def __ge__(self, other: Value) -> "Number":
        return 1 - (self < other)

    def __neg__(self) -> "Number":
        return 0 - self

    def __abs__(self) -> Value:
        return greatest(self, -self)

    def __bool__(self) -> bool:
        raise TypeError("this number isn't known until there is an image: use where()")


def _function(operation: str, plain: Callable[[float], float]) -> Callable[[Value], Value]:
    return lambda x: x.program.write(operation, x) if isinstance(x, Number) else plain(x)


floor, rounded = _function("floor", math.floor), _function("round", round)
sqrt, exp, log = (_function(name, getattr(math, name)) for name in ("sqrt", "exp", "log"))
sin, cos = _function("sin", math.sin), _function("cos", math.cos)


def where(condition: Value, a: Value, b: Value) -> Value:
    if isinstance(condition, Number):
        return condition.program.write("where", condition, a, b)
    return a if condition else b


def formula_of(value: Value) -> int:
    return value.formula if isinstance(value, Number) else hash(float(value).hex())


def least(a: Value, b: Value) -> Value:
    return where(a < b, a, b)


def greatest(a: Value, b: Value) -> Value:
    return where(a < b, b, a)


def truncated(x: Value) -> Value:
    return where(x < 0, -floor(-x), floor(x))


def tan(x: Value) -> Value:
    return sin(x) / cos(x)


class Program:
    has_formulas = True

    def __init__(self) -> None:
        self._instructions: list[Instruction] = []
        self._draws = 0
        self._actions = 0
        self.conditions: list[Value] = []  # under which instructions are being written

    def write(self, operation: str, *operands: Value, value: float = 0) -> Number:
        numbers = [
            x if isinstance(x, Number) else self.write("constant", value=x) for x in operands
        ]
        a, b, c = ([x.place for x in numbers] * 3)[:3] or (0, 0, 0)
        self._instructions.append((constant(f"do_{operation}"), a, b, c, float(value)))
        formula = hash((operation, formula_of(value), *[x.formula for x in numbers]))
        is_drawn = operation == "draw" or any(x.is_drawn for x in numbers)
        return Number(self, len(self._instructions) - 1, formula, is_drawn)

    def draw(self) -> Number:
        """A number in [0, 1). It depends only on the key, and on how many were written before."""
        self._draws += 1
        return self.write("draw", value=self._draws)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """What is written within is run only on this condition. Its numbers end with it."""
        start = self.write("when", condition).place
        self.conditions.append(condition)
        yield
        self.conditions.pop()
        length = len(self._instructions) - start - 1
        self._instructions[start] = (*self._instructions[start][:4], length)

    def require(self, condition: Value, refusal: str) -> None:
        self.write("require", condition, value=_number_of(refusal))

    def act(self, kernel: str, arguments: dict[str, Any]) -> None:
        for slot, value in _arguments(kernel, arguments):
            self.write("set", value, value=slot)
        self.write("act", value=constant(f"kernel_{kernel}"))
        self._actions += 1

    def finish(self) -> "Compiled":
        return Compiled(self._instructions, self._actions)


class Listing(Program):
    """For one image whose size is known, and no draws. Its actions are listed as they come."""

    has_formulas = False

    def __init__(self, actions: bytes) -> None:
        super().__init__()
        self.actions = actions

    def act(self, kernel: str, arguments: dict[str, Any]) -> None:
        values = [0.0] * lib.UP_ACTION_ARGUMENTS
        for slot, value in _arguments(kernel, arguments):
            values[slot] = value
        self.actions += _ACTION.pack(constant("kernel_" + kernel), *values)


class Compiled:
    """An `up_program`, and the memory that it points at."""

    def __init__(self, instructions: list[Instruction], most_actions: int) -> None:
        self._instructions = ffi.new("up_instruction[]", instructions)
        self._native = ffi.new(
            "up_program *", (self._instructions, len(instructions), most_actions)
        )
        self._most_actions = most_actions
        self.address = int(ffi.cast("intptr_t", self._native))

    def run(self, key: int, height: int, width: int) -> tuple[bytes, int, int]:
        """The actions for an image of this size, and the height and the width that they leave."""
        actions = ffi.new("up_action[]", self._most_actions)
        result = ffi.new("up_image_result *")
        listed = lib.up_program_list(self._native, key, height, width, actions, result)
        if result.outcome:
            check_listing(result)
        return ffi.buffer(actions, listed * ACTION_BYTES)[:], result.height, result.width
