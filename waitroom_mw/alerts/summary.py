"""Any number of values in bounded space. Summaries merge, so workers can send them in place of points."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Aggregate: TypeAlias = Literal["count", "sum", "average", "min", "max", "percentile"]

DISTINCT = 500  # beyond this many values, they are rounded to three significant digits, or to fewer


@dataclass(slots=True)
class Summary:
    count: int = 0
    sum: float = 0
    min: float = math.inf
    max: float = -math.inf
    values: Counter[float] = field(default_factory=Counter)
    """How often each value came, for percentiles."""

    @classmethod
    def of(cls, values: Iterable[float]) -> "Summary":
        counted = Counter(values)
        total = sum(value * times for value, times in counted.items())
        low, high = min(counted, default=math.inf), max(counted, default=-math.inf)
        return cls(counted.total(), total, low, high, _bounded(counted))

    def merge(self, other: "Summary", with_values: bool = True) -> None:
        self.count += other.count
        self.sum += other.sum
        self.min, self.max = min(self.min, other.min), max(self.max, other.max)
        if with_values:
            self.values.update(other.values)
            self.values = _bounded(self.values)

    def result(self, aggregate: Aggregate, percentile: float) -> float:
        if aggregate != "percentile":
            return self.sum / self.count if aggregate == "average" else getattr(self, aggregate)
        left = percentile * self.count / 100
        for value, times in sorted(self.values.items()):
            if (left := left - times) <= 0:
                return min(self.max, max(self.min, value))
        return self.max

    def dump(self) -> list[Any]:
        return [self.count, self.sum, self.min, self.max, list(self.values.items())]

    @classmethod
    def load(cls, dumped: list[Any]) -> "Summary":
        count, total, low, high, values = dumped
        return cls(count, total, low, high, Counter(dict(values)))


def _bounded(values: Counter[float]) -> Counter[float]:
    for digits in (3, 2, 1):
        if len(values) <= DISTINCT:
            break
        exact, values = values, Counter()
        for value, times in exact.items():
            values[float(f"{value:.{digits}g}")] += times
    return values
