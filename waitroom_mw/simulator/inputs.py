"""What a report was made from, as the command understood it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeAlias

from waitroom_mw.display import typed
from waitroom_mw.display.wording import duration
from waitroom_mw.simulator.crowd import Crowd

Rows: TypeAlias = list[tuple[str, str]]


class Inputs:
    """The crowd, and any other groups of options by name."""

    def __init__(self, crowd: Crowd, by_request: bool = False, /, **groups: Mapping[str, Any]) -> None:
        self.crowd, self.by_request, self._groups = crowd, by_request, groups

    def as_json(self) -> dict[str, Any]:
        return {"crowd": dataclasses.asdict(self.crowd), **self._groups}

    def rows(self) -> Rows:
        crowd = self.crowd
        patience = " to ".join(map(duration, crowd.patience))
        of_visits = [
            ("Stay", f"{duration(crowd.stay)} on average, log-normal with sigma {crowd.stay_sigma:g}"),
            ("Completing", f"{percent(crowd.complete)} of those who get in; the others fall silent"),
        ]
        return [
            ("Crowd", f"{crowd.visitors:,} arrive evenly over {duration(crowd.arrival)} (seed {crowd.seed})"),
            *([] if self.by_request else of_visits),
            ("Giving up", f"{percent(crowd.give_up)} would, after {patience}" if crowd.give_up else "nobody"),
            *((name.capitalize(), _pairs(group)) for name, group in self._groups.items()),
        ]


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def _pairs(values: Mapping[str, Any], prefix: str = "") -> str:
    return "  ".join(
        _pairs(value, f"{name}.") if isinstance(value, Mapping) else f"{prefix}{name}={_shown(value)}"
        for name, value in values.items()
    )


def _shown(value: object) -> str:
    if not isinstance(value, tuple):
        return typed.show(value)
    if all(isinstance(step, tuple) for step in value):
        return ",".join(":".join(map(typed.show, step)) for step in value) or "off"
    return "-".join(map(typed.show, value))
