"""The question that the dashboard asks before a change of settings that one slip must not make."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from waitroom_mw.display.typed import show_setting
from waitroom_mw.queue.document import Document
from waitroom_mw.queue.settings import NAMES
from waitroom_mw.room.line import Line

_STATES = {"everyone": "letting everyone through", "early": "waiting for its opening"}
_WHEN_OFF = {
    "stock": "Sales will have no limit.",
    "admit_per_minute": "Admissions a minute will have no limit.",
    "heartbeat": "Pages will send no heartbeats.",
    "closes_at": "It will have no closing time.",
}


async def question(line: Line, method: str, path: str, fields: Mapping[str, Any]) -> str | None:
    """Return what to ask before this call of the API, or None. It changes nothing."""
    await line.catch_up()
    match method, path.split("/"):
        case "PATCH", ["settings"]:
            overrides = {**line.own.overrides, **fields}
        case "DELETE", ["settings", name]:
            overrides = {other: it for other, it in line.own.overrides.items() if other != name}
        case _:
            return None
    before = line.client.document
    after = line.client.exchange.applied(dataclasses.replace(line.own, overrides=overrides))
    if not (effects := " ".join(_effects(line, before, after))):
        return None
    if method == "DELETE":
        return f"Revert {path.partition('/')[2]} in {line.name}?\n\n{effects}"
    values = (f"{it} to {show_setting(it, after.overrides[it])}" for it in NAMES if it in fields)
    return f"Set {' and '.join(values)} in {line.name}?\n\n{effects}"


def _effects(line: Line, before: Document, after: Document) -> Iterator[str]:
    if (was := _state(line, before)) != (becomes := _state(line, after)):
        yield f"It is {was} now, and will be {becomes} at once."
    # A room with `key` has only a stand-in for its lines' stock, so its own value tells nothing.
    if line.has_keys and before.overrides.get("stock", ...) != after.overrides.get("stock", ...):
        lifted = after.overrides.get("stock", ...) is None
        yield f"This {'lifts' if lifted else 'replaces'} the stock of every line where no operator set one."
    for name, effect in _WHEN_OFF.items():
        turned_off = getattr(after.settings, name) is None and getattr(before.settings, name) is not None
        if turned_off and not (name == "stock" and line.has_keys):
            yield effect
    if before.settings.retention and not after.settings.retention:
        yield "Those who are away will lose their places."


def _state(line: Line, document: Document) -> str:
    if document.settings.observe:
        return "only observing"
    taken = line.client.view.snapshot.taken
    phase = document.phase(line.now(), taken)
    return (
        "sold out" if phase == "closed" and document.settings.left(taken) == 0 else _STATES.get(phase, phase)
    )
