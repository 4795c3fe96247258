"""The HTTP API's calls, apart from HTTP: the `waitroom` command makes them on Redis too."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.room import Line, Room, VisitStatus
from waitroom_mw.room.desk import messages, outcomes
from waitroom_mw.runtime import options


async def perform(
    room: Room | Line, method: str, path: str, fields: Mapping[str, Any]
) -> dict[str, Any] | None:
    """`path` is what follows `api/rooms/{room}/`. Returns the JSON answer, or None for no such call."""
    line = room.line if isinstance(room, Room) else room
    match method, path.split("/"):
        case "GET", [""]:
            return (await room.status()).as_json() | {"reverts_to": outcomes.reverts_to(line)}
        case "GET", ["inside"]:
            return {"visits": [visit.as_json() for visit in await room.inside()]}
        case "GET", ["visits", id]:
            return (await room.lookup(id.strip())).as_json()
        case "DELETE", ["visits", id]:
            return await _change_visit(room, line, id.strip(), "end", fields)
        case "POST", ["visits", id, "front" | "release" as call]:
            return await _change_visit(room, line, id.strip(), call, fields)
    if method == "GET" or not (outcome := await _steer(room, line, method, path, fields)):
        return None
    status = line.last_status()
    with contextlib.suppress(StoreUnavailableError):  # the change was made, so this is no failure
        status = await room.status()
    return status.as_json() | {"reverts_to": outcomes.reverts_to(line)} | outcome._asdict()


async def find_visit(rooms: Sequence[Room], id: str) -> dict[str, Any]:
    """Look a visit up in every room that has visits, since a caller does not know which they are in."""
    for room in [it for it in rooms if not it.line.by_request] or rooms:  # if none has, a lookup says so
        if (visit := await room.lookup(id.strip())).state != "unknown":
            return visit.as_json()
    return VisitStatus(id=id.strip(), state="unknown").as_json()


async def _steer(
    room: Room | Line, line: Line, method: str, path: str, fields: Mapping[str, Any]
) -> outcomes.Outcome | None:
    await line.catch_up()
    before = line.own
    steered = await room.lines.steered() if isinstance(room, Room) else []
    match method, path.split("/"):
        case "PATCH", ["settings"]:
            await room.set(**fields)
            return outcomes.of_settings(line, before, fields, _following(steered))
        case "DELETE", ["settings"]:
            await room.revert()
            return outcomes.of_reverting_all(line, before, _following(steered))
        case "DELETE", ["settings", *names]:
            await room.revert(*names)
            return outcomes.of_settings(line, before, names, _following(steered))
        case "POST", ["pause" | "resume" | "admit-everyone" as call]:
            await {"pause": room.pause, "resume": room.resume, "admit-everyone": room.admit_everyone}[call]()
            return outcomes.of_mode(line, before, call, _following(steered))
        case "POST", ["close"]:
            await room.close(_message(fields))
            return outcomes.of_mode(line, before, "close", _following(steered))
        case "POST", ["announce"]:
            await room.announce(_message(fields))
            return messages.outcome(line, before, _following(steered))
        case "DELETE", ["messages"]:
            await messages.take_down(line)
            return messages.outcome(line, before, _following(steered))
        case "POST", ["stock"]:
            added = await room.add_stock(fields.get("units", 0), key=fields.get("key"))
            return outcomes.of_restocking(line, added)
        case "POST", ["clear-doubt"]:
            return outcomes.Outcome.of(await room.clear_doubt(), "The count is not in doubt.")
        case "POST", ["reset"]:
            status = await room.status()
            await room.reset()
            return outcomes.of_reset(line, status.active, status.waiting + status.away)
    return None


async def _change_visit(
    room: Room | Line, line: Line, id: str, call: str, fields: Mapping[str, Any]
) -> dict[str, Any]:
    before = await room.lookup(id)  # which raises in an outage
    log = line.own.changes
    if call == "release":
        options.only(fields, ["units"], "field")
        await room.release(before.id, **fields)
        after = await room.lookup(before.id)
    else:
        after = await (room.end_visit if call == "end" else room.move_to_front)(before.id)
    return after.as_json() | outcomes.of_visit(call, before, after, line.own.changes != log)._asdict()


def _following(lines: list[Line]) -> list[Line]:
    """The lines, under what was just set for their room."""
    for line in lines:
        line.follow_room()
    return lines


def _message(fields: Mapping[str, Any]) -> Any:
    """A text, or texts by language. A form gives those as `message.de` and so on, beside the English one."""
    others = {name.partition(".")[2]: it for name, it in fields.items() if name.startswith("message.")}
    options.only([name for name in fields if not name.startswith("message.")], ["message"], "field")
    message = fields.get("message")
    if message and "en" in others:
        raise options.bad("message.en", others["en"], "the message itself is the English text: give only one")
    return ({"en": message} if message else {}) | others if others else message
