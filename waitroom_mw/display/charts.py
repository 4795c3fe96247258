"""Line charts for templates/chart.html. They need no script."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

SIZE = 1000  # of the SVG's square, which CSS stretches


class Chart(NamedTuple):
    title: str
    paths: dict[str, str]
    """SVG path data by label."""
    scale: tuple[str, ...]
    """The values at the upper edge, the middle and the lower edge."""
    ends: tuple[str, str]


def chart(
    title: str,
    times: Sequence[float],
    series: Mapping[str, Sequence[float | None]],
    ends: tuple[str, str],
    unit: str = "",
) -> Chart:
    """Draw a chart, with the times rising from left to right. A value of None leaves a gap."""
    top = _round_up(max((value or 0 for values in series.values() for value in values), default=0))
    start, span = (times[0], times[-1] - times[0] or 1) if times else (0, 1)
    paths = {}
    for label, values in series.items():
        steps, drawing = [], False
        for time, value in zip(times, values, strict=True):
            if value is not None:
                point = f"{SIZE * (time - start) / span:.0f} {SIZE * (1 - value / top):.0f}"
                steps.append(f"L{point}" if drawing else f"M{point}h0")
            drawing = value is not None
        paths[label] = "".join(steps)
    return Chart(title, paths, tuple(f"{value:,}{unit}" for value in (top, top // 2, 0)), ends)


def _round_up(value: float) -> int:
    """Return a round number that is even, so that the middle of the scale is whole."""
    power: int = 10 ** math.floor(math.log10(max(1, value)))
    tops = (round(step * power) for step in (1, 1.6, 2, 3, 4, 6, 8, 10))
    return next(top for top in tops if top >= value and top % 2 == 0)
