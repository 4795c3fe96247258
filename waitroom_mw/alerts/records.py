"""What goes into the evaluator, and what comes out. Times are seconds since the Unix epoch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from waitroom_mw.alerts.summary import Summary

Kind: TypeAlias = Literal["aggregate", "dropped", "open", "close", "signal_lost"]


@dataclass(frozen=True)
class Point:
    signal: str
    timestamp: float
    value: float | Summary = 1
    fields: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Event:
    event: Kind
    at: float
    condition: str
    facets: Mapping[str, str] = field(default_factory=dict)
    value: float | None = None
    """Of the window that was aggregated, or that opened or closed an incident."""
    start: float | None = None
    end: float | None = None
    reason: str | None = None
    """Why points were dropped, or an incident was opened or closed."""
    count: int | None = None
    """Of the dropped points."""

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, {})}

    def __str__(self) -> str:
        facets = ", ".join(f"{name}={value}" for name, value in self.facets.items())
        details = [f"{self.value:.6g}"] if self.value is not None else []
        details += [f"{self.count:,} point{'s' * (self.count > 1)}"] if self.count else []
        details += [self.reason.replace("_", " ")] if self.reason else []
        subject = self.condition + f" ({facets})" * bool(facets)
        return f"{self.event.upper()} {subject}" + f": {', '.join(details)}" * bool(details)
