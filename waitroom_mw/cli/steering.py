"""The commands that look at a room, and change it."""

import contextlib
import json
import secrets
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import click

from waitroom_mw.cli.output import table
from waitroom_mw.cli.targets import (
    NoAnswerError,
    Target,
    all_rooms,
    room_option,
    the_room,
    visit_path,
    with_target,
)
from waitroom_mw.display import typed
from waitroom_mw.display.wording import brief, counted, duration
from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.queue.ids import LineId
from waitroom_mw.queue.settings import NAMES
from waitroom_mw.room.desk.outcomes import EACH_ITS_OWN, Outcome
from waitroom_mw.runtime.options import iso, only
from waitroom_mw.runtime.translations import ENGLISH, tag_of

COMMANDS: list[click.Command] = []
WATCH_EVERY = 2
CHANGES_SHOWN = 5

_Pairs = tuple[tuple[str, str], ...]
_translations_option = click.option(
    "--in", "translations", nargs=2, multiple=True, metavar="LANGUAGE TEXT", help="The message in a language."
)


def command(name: str) -> Callable[[Callable[..., None]], None]:
    return lambda function: COMMANDS.append(click.command(name)(room_option(with_target(function))))


@command("status")
@click.option("--watch", is_flag=True, help="Show it again every two seconds.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each room.")
def _status(target: Target, room: str | None, watch: bool, as_json: bool) -> None:
    """Show the rooms."""
    rooms = [room] if room else all_rooms(target)

    def look() -> str:
        statuses = (target.call(name, "GET") for name in rooms)
        return "\n".join(map(json.dumps, statuses)) if as_json else "\n\n".join(map(_described, statuses))

    text = look()
    while watch:
        if not as_json:
            click.clear()
        click.echo(text)
        time.sleep(WATCH_EVERY)
        try:
            text = look()
        except (click.ClickException, StoreUnavailableError, OSError) as error:  # wanted most on a bad day
            text = json.dumps({"error": str(error)}) if as_json else f"Error: {error}"
    click.echo(text)


@command("set")
@click.argument("settings", metavar="NAME=VALUE...", nargs=-1, required=True)
def _set(target: Target, room: str | None, settings: tuple[str, ...]) -> None:
    """Override settings, as in: capacity=200 retention=10m poll_interval=2,15."""
    values = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals or not value.strip():
            raise click.UsageError(f"{setting!r} is not NAME=VALUE, as in capacity=200 or heartbeat=off")
        only([_name(name)], NAMES, "setting")  # first, since the name says how to read the value
        values[_name(name)] = typed.parse(value, _name(name))
    _change(target, room, "PATCH", "settings", values)


@command("revert")
@click.argument("names", metavar="[NAME]...", nargs=-1)
def _revert(target: Target, room: str | None, names: tuple[str, ...]) -> None:
    """Go back to the code's values: of these settings, or of all."""
    _change(target, room, "DELETE", "/".join(["settings", *map(_name, names)]))


@command("pause")
def _pause(target: Target, room: str | None) -> None:
    """Admit nobody new."""
    _change(target, room, "POST", "pause")


@command("resume")
def _resume(target: Target, room: str | None) -> None:
    """Undo pause, close or admit-everyone."""
    _change(target, room, "POST", "resume")


@command("admit-everyone")
def _admit_everyone(target: Target, room: str | None) -> None:
    """Let everyone through, whatever the capacity."""
    _change(target, room, "POST", "admit-everyone")


@command("close")
@click.argument("message", required=False)
@_translations_option
def _close(target: Target, room: str | None, message: str | None, translations: _Pairs) -> None:
    """Turn everyone away but those inside, with a message such as "Sold out"."""
    _change(target, room, "POST", "close", _message(message, translations))
    _say_who_else_reads(message, translations)


@command("announce")
@click.argument("message", required=False)
@_translations_option
def _announce(target: Target, room: str | None, message: str | None, translations: _Pairs) -> None:
    """Show a message to those who wait, or take it down."""
    _change(target, room, "POST", "announce", _message(message, translations))
    _say_who_else_reads(message, translations)


@command("restock")
@click.argument("units")
@click.option("--key", help="Any text that names this addition. A repeat with the same one adds nothing.")
def _restock(target: Target, room: str | None, units: str, key: str | None) -> None:
    """Add so many units to the stock."""
    room, key = the_room(target, room), secrets.token_hex(8) if key is None else key
    try:
        with _in_typed_words():
            answer = target.call(room, "POST", "stock", {"units": typed.parse(units, "units"), "key": key})
        click.echo(_described(target.call(room, "GET")))
    except (StoreUnavailableError, OSError, NoAnswerError) as error:
        advice = f"The units may have been added: to try again safely, give --key {shlex.quote(key)}"
        raise click.ClickException(f"{str(error).rstrip('.')}. {advice}") from None
    _say_outcome(answer)


@command("clear-doubt")
def _clear_doubt(target: Target, room: str | None) -> None:
    """Say that you have checked a count of sales that was in doubt."""
    _change(target, room, "POST", "clear-doubt")


@command("reset")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def _reset(target: Target, room: str | None, yes: bool) -> None:
    """End every place and every pass, or refuse every waiting request."""
    room = the_room(target, room)
    if not yes:
        now = target.call(room, "GET")
        if _by_request(now):
            question = f"Refuse {counted(now['waiting'], 'waiting request', 'waiting requests')}"
        else:
            places = counted(now["waiting"] + now["away"], "place", "places")
            question = f"End {counted(now['active'], 'pass', 'passes')} and {places}"
        click.echo(f"{question} in {room}? [y/N] ", nl=False)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise click.ClickException("nothing was reset: answer y, or give --yes")
    _change(target, room, "POST", "reset")


@command("visit")
@click.argument("id", metavar="REFERENCE")
@click.argument("rest", metavar="", nargs=-1)  # of a reference that was typed with spaces
@click.option("--end", is_flag=True, help="End it. That is no purchase, and the visitor is told.")
@click.option("--front", is_flag=True, help="Move it to the front of the line.")
def _visit(target: Target, room: str | None, id: str, rest: tuple[str, ...], end: bool, front: bool) -> None:
    """Look up one visit, in any room, by its reference or its id. With a Journal, tell its story too."""
    if front and end:
        raise click.UsageError("give --end or --front, not both")
    id = " ".join([id, *rest])
    found = target.call(room.strip(), "GET", visit_path(id)) if room else None
    if not found or found["state"] == "unknown":
        found = target.find_visit(id)
    if found["state"] == "unknown":
        if front or end or not (story := _story_in_any_room(target, id)):
            raise click.ClickException(f"no visit is known as {id!r}: it may be mistyped, or long over")
        return _say_story(story)
    its_room, path = LineId.parse(found["room"]).room, visit_path(found["id"])
    if not (front or end):
        _say_visit(found)
        return _say_story(target.story(its_room, found["id"]))
    if room and room.strip() not in (its_room, found["room"]):
        raise click.ClickException(f"that visit is in {found['room']}, not in {room}: nothing changed")
    method, path = ("POST", f"{path}/front") if front else ("DELETE", path)
    return _say_visit(target.call(its_room, method, path))


@command("inside")
def _inside(target: Target, room: str | None) -> None:
    """List who is inside, up to 100 visitors."""
    rows = [
        (it["reference"], f"{it['room']}  since {iso(it['admitted_at'])}  {duration(it['expires_in'])} left")
        for it in target.call(the_room(target, room), "GET", "inside")["visits"]
    ]
    click.echo(table(rows) if rows else "Nobody is inside.")


@click.command()
def secret() -> None:
    """Print a new random secret or token."""
    click.echo(secrets.token_hex(32))


COMMANDS.append(secret)


def _message(english: str | None, translations: _Pairs) -> dict[str, str | None]:
    return {"message": english, **{f"message.{tag}": text for tag, text in translations}}


def _say_who_else_reads(english: str | None, translations: _Pairs) -> None:
    given = [tag_of(tag) for tag, text in [(ENGLISH, english), *translations] if text and text.strip()]
    if given and ENGLISH not in given:
        click.echo(f"It has no English text, so readers of other languages get the one in {given[0]}.")


def _name(typed_name: str) -> str:
    return typed_name.strip().lower().replace("-", "_")


@contextlib.contextmanager
def _in_typed_words() -> Iterator[None]:
    try:
        yield
    except (ConfigError, click.ClickException) as error:  # the second is the app's refusal, over HTTP
        raise type(error)(typed.complaint(error)) from None


def _change(
    target: Target, room: str | None, method: str, path: str, fields: Mapping[str, Any] | None = None
) -> None:
    with _in_typed_words():
        answer = target.call(the_room(target, room), method, path, fields)
    click.echo(_described(answer))
    _say_outcome(answer)


def _say_visit(visit: Mapping[str, Any]) -> None:
    known = {name: it for name, it in visit.items() if it is not None and name not in Outcome._fields}
    click.echo(table([(name, iso(it) if name.endswith("_at") else str(it)) for name, it in known.items()]))
    _say_outcome(visit)


def _say_story(story: list[str]) -> None:
    if story:
        click.echo("\n".join(["", *story]))


def _story_in_any_room(target: Target, id: str) -> list[str]:
    """A feature may have the story of a visit that the lines have forgotten."""
    return next(filter(None, (target.story(room, id) for room in all_rooms(target))), [])


def _say_outcome(answer: Mapping[str, Any]) -> None:
    if "outcome" in answer:  # only a change has one
        click.echo(f"\n{answer['outcome']}")


def _described(status: Mapping[str, Any]) -> str:
    shown, seen = typed.show_setting, status["observation"]
    mode = "sold out" if (status["mode"], status["left"]) == ("closed", 0) else status["mode"]
    rows = [
        ("room", f"{status['room']}, {'only observing: nobody waits' if seen else mode}"),
        *([("message", json.dumps(status["message"], ensure_ascii=False))] if status["message"] else []),
        *([("rebuilding", "Redis lost data: nobody new is admitted")] if status["rebuilding"] else []),
        ("running" if _by_request(status) else "inside", f"{status['active']:,} of {status['capacity']:,}"),
        *([("capacity set by", status["ceiling"])] if "ceiling" in status else []),
        *(_of_requests(status) if _by_request(status) else _of_visits(status)),
        *_settings(status),
    ]
    for change in status["changes"][-CHANGES_SHOWN:]:
        before, after = (shown(change["what"], change[side]) for side in ("before", "after"))
        rows.append((iso(change["at"]), f"{change['what']}: {before} -> {after}"))
    return table([*rows, *(("advice", each["text"]) for each in status.get("advice", ()))])


def _by_request(status: Mapping[str, Any]) -> bool:
    return status.get("per") == "request"


def _of_requests(status: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    totals = status["totals"]
    if seen := status["observation"]:
        times = ", ".join(f"{share}% within {brief(seen[f'journey_p{share}'])}" for share in (50, 90, 99))
        yield "most running at once", f"{seen['peak']:,}"
        yield (
            "would have waited",
            f"{seen['would_have_waited']:,} of {counted(seen['visitors'], 'request', 'requests')}",
        )
        yield "time in the app", times if seen["completed"] else "unknown"
        yield "suggested capacity", str(seen["suggested_capacity"] or "unknown")
    yield "waiting", f"{status['waiting']:,}"
    yield "wait from now", duration(status["eta"])
    yield "requests", f"{totals['joined']:,} arrived, {totals['completed']:,} answered"
    yield "refused or hung up", f"{totals['gave_up']:,}"
    yield "stalled or cut off", f"{totals['lapsed']:,}"


def _of_visits(status: Mapping[str, Any]) -> list[tuple[str, str]]:
    rate, seen = status["completion_rate"], status["observation"]
    rows = [
        *([("units left", f"{status['left']:,}")] if status["left"] is not None else []),
        *([("count", "in doubt: check it, then clear-doubt")] if status["count_in_doubt"] else []),
        *(_observed(seen) if seen else []),
        ("in line", f"{status['waiting']:,} present, {status['away']:,} away"),
        *([("lines", f"{len(status['lines']):,}")] if status["lines"] else []),
        ("wait from now", duration(status["eta"])),
        ("completion rate", "unknown" if rate is None else f"{rate:.0%}"),
        ("timeout in force", duration(status["idle_timeout"])),
    ]
    if (polls := status["polls"]) is not None:  # the line of a key has none
        rows.append(("polls a second", f"{polls:,.0f}, of a budget of {status['poll_budget']:,.0f}"))
        rows.append(("longest ttl", duration(status["longest_ttl"])))
    return rows


def _settings(status: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in status["settings"].items():
        text = typed.show_setting(name, value)
        if name in status["overrides"]:
            code = typed.show_setting(name, status["overrides"][name])
            yield name, f"{text}  (overrides {status.get('reverts_to', {}).get(name, code)})"
        elif status["lines"] and (name, value) == ("capacity", 1):
            yield name, EACH_ITS_OWN
        elif value is not None:
            yield name, text


def _observed(seen: Mapping[str, Any]) -> list[tuple[str, str]]:
    journeys = ", ".join(f"{share}% within {duration(seen[f'journey_p{share}'])}" for share in (50, 90, 99))
    return [
        ("most inside at once", f"{seen['peak']:,}"),
        (
            "would have waited",
            f"{seen['would_have_waited']:,} of {counted(seen['visitors'], 'visitor', 'visitors')}",
        ),
        ("journeys", f"{seen['completed']:,} completed: {journeys}" if seen["completed"] else "unknown"),
        ("suggested capacity", str(seen["suggested_capacity"] or "unknown")),
        ("suggested max_stay", str(seen["suggested_max_stay"] or "unknown")),
        ("left out", f"{counted(seen['cookieless_requests'], 'request', 'requests')} without cookies"),
    ]
