"""The dashboard, rendered on the server. Its script only fetches it again, and sends the forms."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from waitroom_mw.admin.history import Interval, Sample
from waitroom_mw.admin.labels import label
from waitroom_mw.admin.reading import Reading
from waitroom_mw.display.assets import CHART_STYLE, load_assets
from waitroom_mw.display.charts import Chart, chart
from waitroom_mw.display.templating import environment
from waitroom_mw.display.typed import TIMES
from waitroom_mw.display.wording import brief, counted, duration
from waitroom_mw.feature import Download, Form
from waitroom_mw.room import OBSERVED_SILENCE, Line, VisitStatus
from waitroom_mw.room.desk import outcomes
from waitroom_mw.room.measuring.traffic import BOUNDS
from waitroom_mw.room.status import live_settings
from waitroom_mw.runtime.options import iso

STATIC = load_assets("waitroom_mw.admin") | {"chart.css": CHART_STYLE}
HEADERS = (
    (b"content-type", b"text/html; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
)
POINTS = 120
UNKNOWN = "–"


class Section(NamedTuple):
    """What the dashboard shows of one room, or of one key's line."""

    reading: Reading
    line: Line
    lines: Sequence[Line]
    charts: Sequence[Chart]
    forms: Mapping[str, Form]
    downloads: Mapping[str, Download]
    inside: Sequence[VisitStatus]


class Dashboard:
    def __init__(self) -> None:
        jinja = environment("waitroom_mw.admin")
        jinja.globals |= {
            "static": STATIC,
            "outcomes": outcomes,
            "iso": iso,
            "times": TIMES,
            "observed_silence": OBSERVED_SILENCE,
            "live_settings": live_settings,
        }
        jinja.filters |= {
            "label": label,
            "state": outcomes.state,
            "count": lambda value: UNKNOWN if value is None else f"{value:,.0f}",
            "counted": counted,
            "percent": lambda share: UNKNOWN if share is None else f"{round(share * 100, 1):g}%",
            "duration": lambda seconds: UNKNOWN if seconds is None else duration(seconds),
            "brief": lambda seconds: UNKNOWN if seconds is None else brief(seconds),
            "latency": _latency,
        }
        self._templates = {name: jinja.get_template(name) for name in jinja.list_templates(["html"])}

    def render(self, name: str, **values: Any) -> bytes:
        return self._templates[name].render(values).encode()


def _latency(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds >= BOUNDS[-1]:
        return f"over {BOUNDS[-1]:g} s"
    return brief(seconds)


def charts(history: Sequence[Sample], reading: Reading) -> list[Chart]:
    samples = [*list(history)[:: 1 + len(history) // POINTS], reading.sample]
    times = [sample.time for sample in samples]
    # Each rate is taken over three steps, which evens out a thin stream of visitors.
    steps = [Interval.between(samples[max(0, number - 3)], it) for number, it in enumerate(samples)]
    ends = f"{duration(round(times[-1] - times[0], -1))} ago", "now"

    def gauges(title: str, **fields: str) -> Chart:
        series = {label: [getattr(it, field) for it in samples] for label, field in fields.items()}
        return chart(title, times, series, ends)

    def latencies(share: float) -> list[float | None]:
        return [seconds and seconds * 1000 for seconds in (step.counts.latency(share) for step in steps)]

    answers = {"median": latencies(0.5), "95%": latencies(0.95)}
    if any(it.stall for it in samples):
        answers["unanswered"] = [it.stall or None for it in samples]
    by_request = reading.status.settings.per == "request"
    line = {"waiting": "waiting"} if by_request else {"present": "waiting", "away": "away"}
    rates = {
        "arrivals": [step.per_minute(step.totals.joined) for step in steps],
        "started" if by_request else "admissions": [step.per_minute(step.totals.admitted) for step in steps],
        "5xx": [step.per_minute(step.counts["errors"]) for step in steps],
    }
    return [
        gauges("The line", **line),
        gauges("Slots", **{"running" if by_request else "inside": "active"}, capacity="capacity"),
        chart("A minute", times, rates, ends),
        chart("The app's latency", times, answers, ends, " ms"),
    ]
