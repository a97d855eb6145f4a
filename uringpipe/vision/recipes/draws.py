"""The distributions that the libraries draw from."""

import math
from collections.abc import Sequence
from itertools import accumulate

from uringpipe.engine.program import Program, Value, cos, floor, log, sqrt, where


def pick(index: Value, values: Sequence[Value]) -> Value:
    """`values[index]`."""
    if isinstance(index, int):
        return values[index]
    result = values[-1]
    for place in reversed(range(len(values) - 1)):
        result = where(index < place + 1, values[place], result)
    return result


class Draws:
    def __init__(self, program: Program) -> None:
        self.fraction = program.draw

    def uniform(self, low: Value, high: Value) -> Value:
        return low + self.fraction() * (high - low)

    def integer(self, low: Value, high: Value) -> Value:
        """Either bound may be drawn."""
        return low + floor(self.fraction() * (high - low + 1))

    def normal(self, mean: float, deviation: float) -> Value:
        radius = sqrt(-2 * log(1 - self.fraction()))
        return mean + deviation * radius * cos(2 * math.pi * self.fraction())

    def chance(self, p: float) -> Value:
        return self.fraction() < p if p < 1 else True

    def sign(self) -> Value:
        return where(self.chance(0.5), -1, 1)

    def one_of(self, values: Sequence[Value]) -> Value:
        return pick(self.integer(0, len(values) - 1), values) if len(values) > 1 else values[0]

    def index(self, weights: Sequence[Value]) -> Value:
        *bounds, total = accumulate(weights)
        drawn = self.fraction() * total
        return sum(drawn >= bound for bound in bounds)

    def distinct(self, weights: Sequence[Value], count: int) -> list[Value]:
        """Indexes, each drawn from those that are left."""
        indexes = []
        for _ in range(count):
            indexes.append(index := self.index(weights))
            weights = [where(index - place, weight, 0) for place, weight in enumerate(weights)]
        return indexes
