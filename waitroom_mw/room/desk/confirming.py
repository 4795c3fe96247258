"""The question that the dashboard asks before a change of settings that one slip must not make."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from waitroom_mw.display.typed import show_setting
from waitroom_mw.queue.document import Document
from waitroom_mw.queue.settings import NAMES
from waitroom_mw.room.desk.outcomes import shown
from waitroom_mw.room.line import Line

_STATES = {"everyone": "letting everyone through", "early": "waiting for its opening"}
_WHEN_OFF = {
    "stock": "Sales will have no limit.",
    "admit_per_minute": "Admissions a minute will have no limit.",
    "heartbeat": "Pages will send no heartbeats.",
    "closes_at": "It will have no closing time.",
}


async def question(
    line: Line, method: str, path: str, fields: Mapping[str, Any], seen: Mapping[str, str]
) -> str | None:
    """Return what to ask before this call of the API, or None. It changes nothing.

    `seen` has the settings that the call changes, as the operator's page showed them.
    """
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
    if not (effects := " ".join([*_unseen_changes(line, after, seen), *_effects(line, before, after)])):
        return None
    if method == "DELETE":
        return f"Revert {path.partition('/')[2]} in {line.name}?\n\n{effects}"
    values = (f"{it} to {show_setting(it, after.overrides[it])}" for it in NAMES if it in fields)
    return f"Set {' and '.join(values)} in {line.name}?\n\n{effects}"


def _unseen_changes(line: Line, after: Document, seen: Mapping[str, str]) -> Iterator[str]:
    for name, text in seen.items():
        now, becomes = (shown(line, name, getattr(it, name)) for it in (line.settings, after.settings))
        if now not in (text, becomes):
            yield f"Meanwhile, {name} has changed from {text} to {now}."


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
    if after.settings.max_waiting <= line.last_status().waiting < before.settings.max_waiting:
        yield "The line will be full at once, so newcomers who find no free slot are turned away."
    if before.settings.max_wait and not after.settings.max_wait:
        yield "Requests that find no free slot will be refused at once."


def _state(line: Line, document: Document) -> str:
    if document.settings.observe:
        return "only observing"
    taken = line.client.view.snapshot.taken
    phase = document.phase(line.now(), taken)
    return (
        "sold out" if phase == "closed" and document.settings.left(taken) == 0 else _STATES.get(phase, phase)
    )
