"""`waitroom plan`, `waitroom simulate` and `waitroom loadtest`."""

import asyncio
import contextlib
import dataclasses
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from waitroom_mw import simulator
from waitroom_mw.cli.scenarios import F, scenario_options, take_scenario
from waitroom_mw.cli.targets import prefix_option
from waitroom_mw.display import typed
from waitroom_mw.queue.settings import NAMES, Settings
from waitroom_mw.runtime import options
from waitroom_mw.simulator import Crowd, advising, planner, showing
from waitroom_mw.simulator.inputs import Inputs
from waitroom_mw.simulator.sheet import Sheet

QUIET_FOR = 1  # seconds before a run counts as long
_CROWD = {
    "visitors": "How many come.",
    "arrival": "Seconds over which they arrive, evenly.",
    "stay": "The mean stay, in seconds.",
    "stay_sigma": "The sigma of the log-normal stay.",
    "give_up": "The share who give up in silence.",
    "patience": "Seconds after which they do: shortest-longest.",
    "complete": "The share of the admitted who complete.",
    "seed": "For another crowd of the same kind.",
}


def typed_options(helps: dict[str, str], defaults: object) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for name, help in reversed(helps.items()):
            default = typed.show(getattr(defaults, name)).replace(", ", "-")
            flag = "--" + name.replace("_", "-")
            command = click.option(flag, default=default, metavar="N", help=help, callback=_parsed)(command)
        return command

    return decorate


def _parsed(context: click.Context, option: click.Parameter, text: str) -> object:
    value = typed.parse(text, str(option.name))
    if option.name != "patience":
        return value
    pair = value if isinstance(value, list) else [value, value]
    if len(pair) != 2:
        raise options.bad("patience", text, "use the shortest and the longest, such as 30s-10m")
    return tuple(pair)


def _in_a_folder(context: click.Context, option: click.Parameter, file: Path | None) -> Path | None:
    if file and not file.parent.is_dir():
        raise click.BadParameter(f"there is no folder {file.parent}")
    return file


def report_options(command: F) -> F:
    page = click.Path(dir_okay=False, writable=True, path_type=Path)
    html = click.option("--html", type=page, callback=_in_a_folder, help="Write a report with charts here.")
    return click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")(html(command))


_ROOM = {name: "The room's setting." for name in NAMES if name not in (*typed.TIMES, "observe", "max_wait")}
_ROOM["stock"] = "Units for sale, one to each visit that completes. The run ends when they are gone."
_PLANNED = {name: help for name, help in _ROOM.items() if name not in ("capacity", "stock")}
_GOAL = {
    "wait": "The longest wait that you accept.",
    "share": "The share of the crowd who must get in within it.",
    "app_capacity": "The most visitors that your app can take at once.",
}


@click.command()
@typed_options(_GOAL, planner.Goal())
@typed_options(_CROWD, Crowd())
@typed_options(_PLANNED, Settings(capacity=1))
@report_options
def plan(as_json: bool, html: Path | None, **given: Any) -> None:
    """Find the least capacity that gets a crowd in within a given wait.

    The exit status is 1 if no capacity will do.
    """
    goal = planner.Goal(**{name: given.pop(name) for name in _GOAL})
    crowd = Crowd(**{name: given.pop(name) for name in _CROWD})
    settings = Settings(capacity=1, **given)
    found = planner.plan(crowd, settings, goal)
    inputs = Inputs(crowd, room=_values(settings, _PLANNED), goal=_values(goal, _GOAL))
    _show(advising.sheet(found, goal, settings, inputs), as_json, html)
    if found.capacity is None:
        sys.exit(1)


@click.command()
@typed_options(_CROWD, Crowd())
@typed_options(_ROOM, Settings(capacity=250))
@scenario_options
@report_options
def simulate(as_json: bool, html: Path | None, **given: Any) -> None:
    """Try a sale on a virtual clock."""
    scenario = take_scenario(given)
    crowd = Crowd(**{name: given.pop(name) for name in _CROWD})
    settings = Settings(**given)
    with _progress(crowd.visitors) as progress:
        report = simulator.simulate(crowd, settings, progress, scenario)
    inputs = Inputs(crowd, room=_values(settings, _ROOM), scenario=dataclasses.asdict(scenario))
    _show(showing.sheet("Simulated sale", report, inputs), as_json, html)


@click.command()
@click.argument("url")
@typed_options(_CROWD, Crowd(visitors=100, arrival=10, stay=5))
@click.option("--duration", default="5m", metavar="N", callback=_parsed, help="Stop after this time.")
@click.option(
    "--capacity",
    default="off",
    metavar="N",
    callback=_parsed,
    help="For slot use; else the most seen inside.",
)
@click.option(
    "--per",
    type=click.Choice(["visit", "request"]),
    default="visit",
    help="The kind of room. In a room of requests, each visitor sends one request.",
)
@click.option("--body", metavar="JSON", help="POST this, in place of a GET. Only with --per request.")
@prefix_option
@report_options
def loadtest(
    url: str,
    duration: object,
    capacity: int | None,
    per: str,
    body: str | None,
    url_prefix: str,
    as_json: bool,
    html: Path | None,
    **given: Any,
) -> None:
    """Send well-behaved visitors at a protected URL of your own app."""
    try:
        from waitroom_mw.simulator.loadtest import RequestsTest, VisitsTest
    except ModuleNotFoundError as error:
        raise click.ClickException(f"No module named {error.name!r}: install waitroom-mw[loadtest]") from None
    crowd, seconds = Crowd(**given), options.seconds("duration", duration, 1, 3600)
    if capacity is not None:
        options.whole("capacity", capacity, 1, 10_000_000)
    if body is not None and per != "request":
        raise click.UsageError("--body needs --per request")
    test = (
        RequestsTest(url, crowd, url_prefix=url_prefix, capacity=capacity, body=body)
        if per == "request"
        else VisitsTest(url, crowd, url_prefix=url_prefix, capacity=capacity)
    )
    with _progress(crowd.visitors) as progress:
        report = asyncio.run(test.run(seconds, progress))
    target = {"url": _without_login(url), "url_prefix": url_prefix, "duration": seconds, "capacity": capacity}
    _show(showing.sheet("Load test", report, Inputs(crowd, per == "request", target=target)), as_json, html)


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[int], None]]:
    """Show progress on standard error: in one rewritten line on a terminal, and now and then in a log."""
    live, due = sys.stderr.isatty(), time.monotonic() + QUIET_FOR

    def tell(done: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + (0.2 if live else 10)
            line = f"{done:,} of {total:,} visitors through the line ({done / total:.0%})"
            click.echo(f"\r{line}" if live else line, nl=not live, err=True)

    try:
        yield tell
    finally:
        click.echo("\r\x1b[K" if live else "", nl=False, err=True)


def _values(source: object, names: Iterable[str]) -> dict[str, object]:
    return {name: getattr(source, name) for name in names}


def _without_login(text: str) -> str:
    """Remove the login from a URL, since a report gets passed around."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _show(sheet: Sheet, as_json: bool, html: Path | None) -> None:
    click.echo(sheet.as_json() if as_json else sheet.as_text())
    if html:
        html.write_text(sheet.as_html(_without_login(shlex.join(["waitroom", *sys.argv[1:]]))), "utf-8")
