"""Writes the program that the renderer runs for each image. See native/recipes.h.

Arithmetic on a `Number` isn't done but written down. Each function here takes plain numbers too,
so a formula reads the same whether it depends on the image and its draws or not.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partialmethod
from typing import Any, TypeAlias

from uringpipe.engine.library import ffi, lib

Value: TypeAlias = "Number | float"
Instruction: TypeAlias = tuple[int, int, int, int, float]


def constant(name: str) -> int:
    """A member of one of the header's enums, such as "border_fill"."""
    return int(getattr(lib, f"UP_{name.upper()}"))


class Number:
    """The result of an instruction. A condition is 1 or 0."""

    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to this class

    def __init__(self, program: "Program", place: int) -> None:
        self.program, self.place = program, place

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


def least(a: Value, b: Value) -> Value:
    return where(a < b, a, b)


def greatest(a: Value, b: Value) -> Value:
    return where(a < b, b, a)


def truncated(x: Value) -> Value:
    return where(x < 0, -floor(-x), floor(x))


def tan(x: Value) -> Value:
    return sin(x) / cos(x)


class Program:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.refusals = ["the recipe leaves nothing of an image, or draws an absurd number"]
        self._draws = self._actions = 0

    def write(self, operation: str, *operands: Value, value: float = 0) -> Number:
        places = [
            (x if isinstance(x, Number) else self.write("constant", value=x)).place
            for x in operands
        ]
        a, b, c = (places * 3)[:3] or (0, 0, 0)
        self.instructions.append((constant(f"do_{operation}"), a, b, c, float(value)))
        return Number(self, len(self.instructions) - 1)

    def draw(self) -> Number:
        """A number in [0, 1). It depends only on the key, and on how many were written before."""
        self._draws += 1
        return self.write("draw", value=self._draws)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """What is written within is run only on this condition. Its numbers end with it."""
        start = self.write("when", condition).place
        yield
        self.instructions[start] = (
            *self.instructions[start][:4],
            len(self.instructions) - start - 1,
        )

    def require(self, condition: Value, refusal: str) -> None:
        self.write("require", condition, value=len(self.refusals))
        self.refusals.append(refusal)

    def act(self, kernel: str, **arguments: Any) -> None:
        """The arguments are the fields of the kernel's struct. Those left out are zero."""
        for name, given in arguments.items():
            first = ffi.offsetof(f"up_{kernel}_action", name) // ffi.sizeof("double")
            for slot, each in enumerate(given if isinstance(given, tuple) else [given], first):
                self.write("set", each, value=slot)
        self.write("act", value=constant(f"kernel_{kernel}"))
        self._actions += 1

    def finish(self, samples: bytes | None, **form: int) -> "Compiled":
        """`form` has the fields of `up_recipe` that describe the result."""
        fields = {
            "instructions": ffi.new("up_instruction[]", self.instructions),
            "instruction_count": len(self.instructions),
            "most_actions": self._actions,
            "samples": ffi.NULL if samples is None else ffi.new("uint8_t[]", samples),
        }
        return Compiled(self, fields | form)


class Compiled:
    """An `up_recipe`, and the memory that it points at."""

    def __init__(self, program: Program, fields: dict[str, Any]) -> None:
        self._instructions, self.refusals = program.instructions, program.refusals
        self._fields, self.pointer = fields, ffi.new("up_recipe *", fields)

    def up_to_last_action(self) -> tuple[list[Instruction], bool]:
        """Those instructions, and whether any of them draws."""
        operations = [each[0] for each in self._instructions]
        end = max((n + 1 for n, each in enumerate(operations) if each == lib.UP_DO_ACT), default=0)
        return self._instructions[:end], lib.UP_DO_DRAW in operations[:end]
