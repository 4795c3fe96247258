"""The report of a simulation or a load test, laid out as a sheet."""

import dataclasses
import functools
from collections.abc import Callable

from waitroom_mw.display.charts import Chart, chart
from waitroom_mw.display.wording import duration
from waitroom_mw.simulator.inputs import Inputs
from waitroom_mw.simulator.report import Report, Spread
from waitroom_mw.simulator.sheet import Sheet
from waitroom_mw.simulator.shelf import Sale


def sheet(title: str, report: Report, inputs: Inputs) -> Sheet:
    data = dataclasses.asdict(report) | {"timeline": [it._asdict() for it in report.timeline]}
    if inputs.by_request:
        unanswered = _draw(report, "Requests", unanswered="waiting")
        return Sheet(title, {"Results": _request_rows(report)}, [unanswered], data, inputs)
    return Sheet(title, {"Results": _rows(report)}, _charts(report), data, inputs)


def _request_rows(report: Report) -> list[tuple[str, str]]:
    """A client cannot tell a held request from one that runs, so these rows claim no wait and no line."""
    return [
        ("Requests", f"{report.visitors:,}"),
        *_count_rows(report, "admitted", "completed", "gave_up", "turned_away"),
        ("Errors", _errors(report)),
        ("Most unanswered at once", f"{report.longest_line:,}"),
        ("Time to the first byte", _spread(report.wait, duration)),
    ]


def _count_rows(report: Report, *names: str) -> list[tuple[str, str]]:
    return [(name.replace("_", " ").capitalize(), f"{getattr(report, name):,}") for name in names]


def _rows(report: Report) -> list[tuple[str, str]]:
    slow = f"{duration(report.slow_for)} in all, at most {duration(report.longest_slow)} at a time"
    filled = "not reached" if report.time_to_fill is None else duration(report.time_to_fill)
    sleep = {"Board looks at the workers": report.board_looks, "Overtaken while asleep": report.overtaken}
    return [
        *_count_rows(report, "visitors", "admitted", "completed", "gave_up", "turned_away", "cut_off"),
        ("Errors", _errors(report)),
        *(_sale_rows(report.sale) if report.sale else []),
        ("Longest line", f"{report.longest_line:,}"),
        ("Wait", _spread(report.wait, duration)),
        *([("Members' wait", _spread(report.members_wait, duration))] if report.members_wait else []),
        (
            "Slots held while anyone waits",
            "nobody waited" if report.slot_use is None else f"{report.slot_use:.1%}",
        ),
        ("Polls a visitor", f"{report.polls_per_visitor:g}"),
        ("Polls a second, at the peak", f"{report.peak_polls_per_second:,.0f}"),
        ("Longest TTL", duration(report.longest_ttl)),
        *((label, f"{count:,}") for label, count in sleep.items() if count is not None),
        *([("Slots 95% held after the change", filled)] if report.capacity_changed_at is not None else []),
        ("Error of estimates over a minute", _spread(report.estimate_error, "{:.1%}".format)),
        ("Time to drain", "not drained" if report.time_to_drain is None else duration(report.time_to_drain)),
        *([("The app over its target", slow)] if report.slow_for is not None else []),
    ]


def _errors(report: Report) -> str:
    if not report.app_requests:
        simulated = report.board_looks is not None
        return "not simulated without --app-capacity" if simulated else f"{report.errors:,}"
    failed = report.app_errors or 0
    app = f"{failed:,} of the app's {report.app_requests:,} requests ({failed / report.app_requests:.1%})"
    return f"{app}, and {report.errors - failed:,} of the room's" if report.errors > failed else app


def _sale_rows(sale: Sale) -> list[tuple[str, str]]:
    return [
        ("Units sold", f"{sale.sold:,} of {sale.stock:,}"),
        ("Sold out after", "not sold out" if sale.sold_out_at is None else duration(sale.sold_out_at)),
        *(
            (f'Told "{chance}", and stayed', f"{told:,}, of whom {sale.served[chance] / told:.1%} got a turn")
            for chance, told in sale.told.items()
        ),
    ]


def _draw(report: Report, title: str, **fields: str) -> Chart:
    times = [moment.time for moment in report.timeline]
    series = {label: [getattr(it, field) for it in report.timeline] for label, field in fields.items()}
    return chart(title, times, series, ("start", duration(max(times, default=0))))


def _charts(report: Report) -> list[Chart]:
    draw = functools.partial(_draw, report)
    return [
        draw("The line", waiting="waiting"),
        draw("Slots", held="active", capacity="capacity"),
        draw("Polls a second", polls="polls_per_second"),
        *([draw("The app's latency, in seconds", latency="latency")] if report.slow_for is not None else []),
    ]


def _spread(spread: Spread | None, show: Callable[[float], str]) -> str:
    if spread is None:
        return "none"
    return f"median {show(spread.median)}, 90% within {show(spread.p90)}, at most {show(spread.max)}"
