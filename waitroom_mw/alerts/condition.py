"""One alert condition, checked when it is made."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, TypeVar, get_args

from waitroom_mw.alerts.records import Limit
from waitroom_mw.alerts.summary import Aggregate
from waitroom_mw.errors import ConfigError
from waitroom_mw.runtime import options
from waitroom_mw.runtime.options import Duration

Method: TypeAlias = Literal["event_flow", "cadence", "event_timer"]
OnLoss: TypeAlias = Literal["open", "close", "close_and_open", "nothing"]

T = TypeVar("T")

HOUR = 3600
MOST_SLIDES = 720
LONGEST_FACET = 200


class Condition:
    """An alert condition. docs/alerts.md describes every option. Durations become seconds."""

    def __init__(
        self,
        *,
        name: str,
        signal: str,
        filter: Mapping[str, object] | None = None,
        facets: Sequence[str] = (),
        max_facets: int = 500,
        aggregate: Aggregate = "count",
        percentile: float | None = None,
        window: Duration = 60,
        slide_by: Duration | None = None,
        method: Method | None = None,
        delay: Duration | None = None,
        timer: Duration | None = None,
        above: float | None = None,
        below: float | None = None,
        equal: float | None = None,
        for_at_least: Duration | None = None,
        at_least_once_in: Duration | None = None,
        loss_of_signal: Duration | None = None,
        on_loss: OnLoss | None = None,
        unit: str | None = None,
    ) -> None:
        self.name, self.signal = _text("name", name), _text("signal", signal)
        if not isinstance(filter, Mapping | None):
            raise options.bad("filter", filter, "use a table of fields, each with a value or a list of them")
        self.filter = {
            field: {facet_text(it) for it in (wanted if isinstance(wanted, list | tuple | set) else [wanted])}
            for field, wanted in (filter or {}).items()
        }
        self.facets = options.strings("facets", facets)
        self.max_facets = options.whole("max_facets", max_facets, 1, 20_000)

        self.aggregate = options.one_of("aggregate", aggregate, get_args(Aggregate))
        _only_with("percentile", percentile, aggregate == "percentile", 'aggregate="percentile"')
        self.percentile = options.number("percentile", 95 if percentile is None else percentile, 0, 100)
        self.window = options.seconds("window", window, 30, 6 * HOUR)
        self.step = self.window if slide_by is None else options.seconds("slide_by", slide_by, 1, self.window)
        self.panes = round(self.window / self.step)
        """Steps in a window."""
        if self.window % self.step or self.panes > MOST_SLIDES:
            fix = f"use a time that divides the window, {self.window:g} s, into at most {MOST_SLIDES} parts"
            raise options.bad("slide_by", slide_by, fix)

        method = method or ("event_flow" if timer is None else "event_timer")
        self.method: Method = options.one_of("method", method, get_args(Method))
        _only_with("timer", timer, method == "event_timer", 'method="event_timer"')
        _only_with("delay", delay, method != "event_timer", 'method="event_flow" or "cadence"')
        self.delay = options.seconds("delay", 120 if delay is None else delay, 0, HOUR)
        self.timer = options.seconds("timer", 60 if timer is None else timer, 5, 1200)

        self.threshold = _at_most_one(above=above, below=below, equal=equal)
        if self.threshold:
            options.number(*self.threshold, -(2**63), 2**63)
        unit = "" if unit is None else _text("unit", unit)
        period = self.window if aggregate in ("count", "sum") else None
        self.limit = Limit(*self.threshold, unit, period) if self.threshold else None
        lasting = _at_most_one(for_at_least=for_at_least, at_least_once_in=at_least_once_in)
        self.duration = options.seconds(*lasting, self.step, 24 * HOUR) if lasting else self.step
        self.opens_after = self.step if for_at_least is None else self.duration

        _only_with("on_loss", on_loss, loss_of_signal is not None, "loss_of_signal")
        self.on_loss: OnLoss = options.one_of("on_loss", on_loss or "open", get_args(OnLoss))
        self.loss_of_signal = math.inf
        if loss_of_signal is not None:
            self.loss_of_signal = options.seconds("loss_of_signal", loss_of_signal, 5, 48 * HOUR)
        if method == "event_timer" and self.loss_of_signal < self.timer:
            fix = f"keep it at least as long as the timer, {self.timer:g} s, or it drops every window"
            raise options.bad("loss_of_signal", loss_of_signal, fix)

    def __repr__(self) -> str:
        return f"Condition(name={self.name!r}, ...)"

    @property
    def warning(self) -> str | None:
        kind, limit = self.threshold or ("", 0)
        several = self.aggregate == "count" and (limit >= 1 if kind == "above" else limit > 1)
        if self.method != "event_timer" or self.timer >= self.window or not (several or self.panes > 1):
            return None
        return (
            f"Condition {self.name!r}: its timer is shorter than its window, so a window can be aggregated "
            'before all its points have come, and miss them. Use method="cadence"'
        )

    def facet_of(self, fields: Mapping[str, object]) -> tuple[str, ...] | None:
        """Return the point's facet, or None if the filter leaves the point out."""
        if any(facet_text(fields.get(field)) not in wanted for field, wanted in self.filter.items()):
            return None
        return tuple(facet_text(fields.get(field)) for field in self.facets)

    def is_breached_by(self, value: float) -> bool:
        match self.threshold:
            case "above", limit:
                return value > limit
            case "below", limit:
                return value < limit
            case "equal", limit:
                return math.isclose(value, limit, rel_tol=1e-12)
        return False


def facet_text(value: object) -> str:
    """Return a field as text, so that 500 equals "500"."""
    return "" if value is None else str(value)[:LONGEST_FACET]


def _text(option: str, value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= LONGEST_FACET:
        raise options.bad(option, value, f"use text of up to {LONGEST_FACET} characters")
    return value.strip()


def _only_with(option: str, value: object, applies: bool, needs: str) -> None:
    if value is not None and not applies:
        raise options.bad(option, value, f"it goes only with {needs}")


def _at_most_one(**given: T | None) -> tuple[str, T] | None:
    chosen = [(name, value) for name, value in given.items() if value is not None]
    if len(chosen) > 1:
        raise ConfigError(f"{chosen[0][0]} and {chosen[1][0]} are both given: use one in a condition")
    return chosen[0] if chosen else None
