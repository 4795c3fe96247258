"""The HTTP API's calls on one room, apart from HTTP: the `waitroom` command makes them on Redis too."""

from collections.abc import Mapping
from typing import Any

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.room import Line, Room
from waitroom_mw.runtime import options


async def perform(
    room: Room | Line, method: str, path: str, fields: Mapping[str, Any]
) -> dict[str, Any] | None:
    """`path` is what follows `api/rooms/{room}/`. Returns the JSON answer, or None for no such call."""
    match method, path.split("/"):
        case "GET", [""]:
            return (await room.status()).as_json()
        case "PATCH", ["settings"]:
            await room.set(**fields)
        case "DELETE", ["settings", *names]:
            await room.revert(*names)
        case "POST", ["pause"]:
            await room.pause()
        case "POST", ["resume"]:
            await room.resume()
        case "POST", ["admit-everyone"]:
            await room.admit_everyone()
        case "POST", ["stock"]:
            await room.add_stock(fields.get("units", 0))
        case "POST", ["reset"]:
            await room.reset()
        case "POST", ["close" | "announce" as call]:
            await (room.close if call == "close" else room.announce)(_message(fields))
        case "GET", ["inside"]:
            return {"visits": [visit.as_json() for visit in await room.inside()]}
        case "GET" | "DELETE", ["visits", id]:
            return (await (room.lookup if method == "GET" else room.end_visit)(id.strip())).as_json()
        case "POST", ["visits", id, "front"]:
            return (await room.move_to_front(id.strip())).as_json()
        case "POST", ["visits", id, "release"]:
            options.only(fields, ["units"], "field")
            visit = await room.lookup(id.strip())  # which raises in an outage
            await room.release(visit.id, **fields)
            return (await room.lookup(visit.id)).as_json()
        case _:
            return None
    try:
        return (await room.status()).as_json()
    except StoreUnavailableError:  # the change was made, so this is no failure
        return (room.line if isinstance(room, Room) else room).last_status().as_json()


def _message(fields: Mapping[str, Any]) -> Any:
    """A text, or texts by language. A form gives those as `message.de` and so on, beside the English one."""
    others = {name.partition(".")[2]: it for name, it in fields.items() if name.startswith("message.")}
    options.only([name for name in fields if not name.startswith("message.")], ["message"], "field")
    message = fields.get("message")
    if message and "en" in others:
        raise options.bad("message.en", others["en"], "the message itself is the English text: give only one")
    return ({"en": message} if message else {}) | others if others else message
