"""`waitroom doctor`."""

import json
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any
from urllib.parse import urljoin

import click
from redis.exceptions import NoPermissionError

from waitroom_mw.cli.caches import check_board, was_cached
from waitroom_mw.cli.output import Finding
from waitroom_mw.cli.targets import OnRedis, namespace_option, prefix_option, store_option
from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.runtime.backend import is_memory
from waitroom_mw.runtime.breaker import Breaker
from waitroom_mw.runtime.http import Response, UnreachableError, fetch, without_credentials
from waitroom_mw.runtime.redis_urls import Client

_VERDICTS = {True: "ok", None: "note", False: "FAIL"}
_VERSION = "#!lua\nreturn redis.REDIS_VERSION"  # like our scripts, it needs a primary of 7.0 or newer


@click.command()
@click.argument("page", metavar="[URL]", required=False)
@click.option("--url", hidden=True)
@store_option
@namespace_option
@prefix_option
def doctor(page: str | None, url: str | None, store: str | None, namespace: str, url_prefix: str) -> None:
    """Check Redis, and that a protected URL is really gated and not cached, and that probes take no slots."""
    page, problems = page or url, []
    store = None if is_memory(store) else store
    if not page and not store:
        raise click.UsageError("give a protected URL, or a Redis URL as --store, or both")
    target = OnRedis(store, namespace) if store else None
    findings = [
        *(_redis(target) if target else [(None, "Redis is not checked", "give --store")]),
        *(_page(page, url_prefix, target) if page else ()),
    ]
    for well, found, fix in findings:
        click.echo(f"{_VERDICTS[well]:<5} {found}" + ("" if well else f": {fix}"))
        problems += [found] if well is False else []
    if problems:
        raise click.ClickException("; ".join(problems))


def _redis(target: OnRedis) -> Iterator[Finding]:
    try:
        yield from _server(target)
        yield from _rooms(target)
    except StoreUnavailableError as error:
        refused = isinstance(error.__cause__, NoPermissionError)
        fix = "allow that in the user's ACL" if refused else "check the URL, the password and the network"
        yield False, str(error), fix


def _ask(target: OnRedis, command: Callable[[Client], Awaitable[Any]]) -> Any:
    assert target.backend.redis
    breaker = Breaker(target.backend.redis, "this command")
    return target.run(lambda: breaker.call(command))


def _server(target: OnRedis) -> Iterator[Finding]:
    try:
        info = _ask(target, lambda client: client.info())
    except StoreUnavailableError as error:
        if not isinstance(error.__cause__, NoPermissionError):
            raise
        # INFO is in the category @dangerous, which the app does not need.
        found = _ask(target, lambda client: client.eval(_VERSION, 1, target.backend.key("doctor")))
        yield True, f"Redis {found.decode() if isinstance(found, bytes) else found} answers as a primary", ""
        yield None, "its eviction policy and memory are not checked", "allow +info, or see to them yourself"
        return
    version, policy = str(info["redis_version"]), info.get("maxmemory_policy", "unknown")
    yield int(version.partition(".")[0]) >= 7, f"Redis {version} answers", "use 7.0 or newer"
    yield info.get("role") != "slave", f"its role is {info.get('role')}", "connect to the primary"
    evicts = policy.startswith("allkeys")
    yield not evicts, f"its eviction policy is {policy}", "it can drop a line, so use noeviction"
    if limit := info.get("maxmemory"):
        used = info["used_memory"] / limit
        yield used < 0.8, f"{used:.0%} of its memory is in use", "raise maxmemory"


def _rooms(target: OnRedis) -> Iterator[Finding]:
    if not (rooms := target.rooms()):
        yield None, "it holds no room", "has the app started, and are --store and --namespace its own?"
    for room in rooms:
        status = target.call(room, "GET")
        if status["observation"]:
            yield None, f"{room} only observes, and protects nothing", "waitroom set observe=off ends that"
        elif status["left"] == 0:
            yield None, f"{room} is sold out", "waitroom restock adds units"
        else:
            well = {"open": True, "everyone": False}.get(status["mode"])
            yield well, f"the mode of {room} is {status['mode']}", "waitroom resume undoes that"
        if status["message"]:
            yield None, f"{room} shows the message {status['message']!r}", "is that still meant?"


def _page(url: str, url_prefix: str, target: OnRedis | None) -> Iterator[Finding]:
    before = _arrivals(target)

    def counted() -> dict[str, int]:
        now = _arrivals(target) if before else {}
        return {room: now[room] - it for room, it in before.items() if now.get(room, 0) > it}

    try:
        yield from _visit(url.strip(), url_prefix, counted if target else None)
    except UnreachableError as error:
        if rooms := counted():
            yield (
                None,
                str(error),
                f"{' or '.join(rooms)} may be holding it, so try again when a slot is free",
            )
        else:
            yield False, str(error), "is the app running?"


def _arrivals(target: OnRedis | None) -> dict[str, int]:
    """The requests that each room of requests has counted. Such a room leaves no mark on an answer."""
    try:
        statuses = [target.call(room, "GET") for room in target.rooms()] if target else []
    except StoreUnavailableError:  # which is a finding already
        return {}
    return {it["room"]: it["totals"]["joined"] for it in statuses if it["per"] == "request"}


def _visit(url: str, url_prefix: str, counted: Callable[[], dict[str, int]] | None) -> Iterator[Finding]:
    """Comes as two new visitors, who leave again."""
    visits = [fetch("GET", url, {}) for _ in range(2)]
    shown, ours = without_credentials(url), urljoin(url, url_prefix.rstrip("/"))
    first, tickets = visits[0], [_ticket(visit) for visit in visits]
    room = re.search(r"waitroom_([\w.-]+?)(?:_pass)?=", " ".join(first.headers.get_all("set-cookie", [])))
    if "waitroom-status" in first.headers and _json(first).get("per") == "request":
        yield True, f"{shown} is gated by request", ""
        yield None, f"the request was refused ({_json(first).get('detail')})", "see waitroom status"
        yield from _probes(ours, None)
        return
    if tickets[0] or "waitroom-status" in first.headers:
        yield True, f"{shown} is gated", ""
    elif room:
        yield (
            None,
            f"{shown} is only observed, so nobody waits",
            "waitroom set observe=off turns the line on",
        )
    elif counted and (rooms := counted()):
        if sum(rooms.values()) <= len(visits):
            yield True, f"{shown} is gated by request, in {' or '.join(rooms)}", ""
        else:
            yield (
                None,
                f"{shown} may be gated by request",
                "other requests came meanwhile, so try when it is quiet",
            )
        if first.status >= 500:
            yield False, f"it gave {first.status}", "see the log of the app or the upstream"
        yield from _probes(ours, None)
        return
    elif not counted and _json(fetch("GET", f"{ours}/health", {})).get("holds_requests"):
        yield None, f"{shown} may be gated by request", "that shows only with --store, or while it refuses"
        yield from _probes(ours, None)
        return
    else:
        yield False, f"{shown} gave {first.status} and is not gated", "check paths, and purge any cache"
        return
    if first.status >= 500 and "waitroom-status" not in first.headers:
        yield (
            False,
            f"it gave {first.status} to an admitted visitor",
            "see the log of the app or the upstream",
        )
    if first.headers.get("waitroom-status") == "closed":
        yield None, "it gives no tickets now", "check it again when it does"
    control = first.headers.get("cache-control", "missing")
    private = bool(re.search("private|no-store", control))
    yield private, f"its Cache-Control is {control}", "a proxy changes it"
    cached = any(map(was_cached, visits)) or (bool(tickets[0]) and tickets[0] == tickets[1])
    yield (
        not cached,
        f"a second visitor got {'a cached' if cached else 'their own'} answer",
        "do not cache it, and purge it",
    )
    if tickets[0]:
        yield bool(room), f"the ticket's cookie is {'set' if room else 'missing'}", "a proxy drops it"
        if room:
            leave = f"{ours}/{room[1]}/leave"
            answers = [fetch("POST", leave, {"Waitroom-Ticket": ticket}) for ticket in tickets if ticket]
            works = all(b'"reason":"left"' in answer.body for answer in answers)
            fix = f"route {url_prefix} to the app, and give all workers one store and one secret"
            verb = "knows" if works else "does not know"
            yield works, f"{without_credentials(leave)} {verb} the tickets", fix
    name = room[1] if room else _json(first).get("room")
    if name:
        yield from check_board(f"{ours}/{name}/board")
    yield from _probes(ours, name)


def _probes(ours: str, room: str | None) -> Iterator[Finding]:
    """Check the health endpoint, and what probes would do. `ours` is the address of `url_prefix`."""
    health = without_credentials(f"{ours}/health")
    if store := _json(fetch("GET", f"{ours}/health", {})).get("store"):
        yield store == "up", f"{health} says that the store is {store}", "see the app's log"
    else:
        yield None, f"{health} does not answer probes", "route it to the app, or upgrade the app"
    if room and [] in _json(fetch("GET", f"{ours}/{room}/forms.json", {})).get("paths", ()):
        found = f'{room} has paths=["/"], so a health check by an unknown agent takes a slot'
        yield None, found, f"point probes at {health}, or add their path to exclude"


def _json(response: Response) -> dict[str, Any]:
    """The members of a JSON object. Any other body, such as a proxy's error page, has none."""
    try:
        return dict(json.loads(response.body))
    except (TypeError, ValueError):
        return {}


def _ticket(response: Response) -> str:
    if "waitroom-status" in response.headers:
        return str(_json(response).get("ticket", ""))
    return str(response.headers.get("waitroom-ticket", ""))
