"""What an operator's action has led to, in the sentences of the dashboard, the API and the command."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from waitroom_mw.display.typed import show_setting
from waitroom_mw.display.wording import duration
from waitroom_mw.queue.document import Document
from waitroom_mw.queue.settings import UNKNOWN
from waitroom_mw.room.line import Line
from waitroom_mw.room.status import LIVE_STATES, VisitStatus
from waitroom_mw.runtime.options import iso

EACH_ITS_OWN = "each line's own"
_STATES = {"everyone": "letting everyone through", "early": "not open yet"}


class Outcome(NamedTuple):
    """What came of an operator's action."""

    changed: bool
    outcome: str
    """What now holds, or why nothing changed."""

    @classmethod
    def of(cls, changed: bool, *sentences: str) -> "Outcome":
        return cls(changed, " ".join(filter(None, ["" if changed else "Nothing changed.", *sentences])))


def state(line: Line) -> str:
    """The line's state in a few words. It is "open" only if visitors can get in."""
    if line.settings.observe:
        return "only observing"
    if line.phase == "closed":
        return "sold out" if line.client.left == 0 else "closed"
    if line.phase in ("open", "everyone") and line.settings.stock == UNKNOWN and not line.has_keys:
        return "waiting for its stock"
    return _STATES.get(line.phase, line.phase)


def what_holds(line: Line) -> str:
    """The line's state, and every cause of it."""
    subject = "Line" if line.id.key else "Room"
    return " ".join([f"{subject} {line.name} is {state(line)}.", *_causes(line)])


def obstacle(line: Line) -> str:
    """The same, or nothing if the line is simply open."""
    return "" if state(line) == "open" else what_holds(line)


def shown(line: Line, name: str, value: object) -> str:
    """A setting's value. Unless an operator sets it, a room with `key` has a stand-in for its lines' own."""
    overridden = (name, value) in line.own.overrides.items()
    return EACH_ITS_OWN if _is_stand_in(line, name, value) and not overridden else show_setting(name, value)


def reverts_to(line: Line) -> dict[str, str]:
    """What `revert` would make of each setting that is overridden on this very line."""
    return {name: _source(line, name) for name in line.own.overrides}


def of_mode(line: Line, before: Document, call: str, steered: Sequence[Line]) -> Outcome:
    """`before` is the line's own document, and `steered` those of a room's lines that may differ from it."""
    own = line.own
    changed = (before.mode, before.texts("closed_message")) != (own.mode, own.texts("closed_message"))
    return Outcome.of(
        changed,
        what_holds(line),
        f"Only resume ends a closing, and it lets {_who(line)} in at once."
        * (call == "pause" and before.mode == "closed"),
        *(f"Line {it.name} is {state(it)}." for it in steered if it.phase != line.phase),
    )


def of_settings(line: Line, before: Document, names: Iterable[str], steered: Sequence[Line]) -> Outcome:
    """The outcome of `set` or `revert` for these settings."""
    if not (names := list(names)):
        return Outcome.of(False, "No setting was given.")
    return Outcome.of(
        before.overrides != line.own.overrides,
        *(_setting(line, before, name) for name in names),
        *(
            f"Line {it.name} keeps its own {name}."
            for it in steered
            for name in names
            if name in it.own.overrides
        ),
        what_holds(line) if {"observe", "opens_at", "closes_at", "stock"} & {*names} else obstacle(line),
    )


def of_reverting_all(line: Line, before: Document, steered: Sequence[Line]) -> Outcome:
    kept = "The stock is reverted only by name." * ("stock" in before.overrides)
    if not (names := [name for name in before.overrides if name != "stock"]):
        return Outcome.of(False, kept or f"No setting of {line.name} is overridden.")
    return Outcome.of(True, of_settings(line, before, names, steered).outcome, kept)


def of_restocking(line: Line, added: bool) -> Outcome:
    if not added:
        return Outcome.of(False, f"These units were added to the stock of {line.name} already.")
    text = f"The stock of {line.name} is now {line.settings.stock:,}, with {line.client.left:,} left."
    return Outcome.of(True, text, obstacle(line), "Resume to sell it." * (line.own.mode == "closed"))


def of_reset(line: Line, passes: int, places: int) -> Outcome:
    if line.by_request:
        text = f"The line is reset. Waiting requests refused: {places:,}. Those in the app run on."
        return Outcome.of(True, text, obstacle(line))
    return Outcome.of(
        True, f"The line is reset. Passes ended: {passes:,}. Places ended: {places:,}.", obstacle(line)
    )


def of_visit(call: str, before: VisitStatus, after: VisitStatus, logged: bool) -> Outcome:
    """`call` is "front", "release" or "end". `logged` says whether it went into the log of changes."""
    if before.state == "unknown":
        return Outcome.of(False, "No such visit is known.")
    visit = f"Visit {before.reference}"
    if before.state not in LIVE_STATES:
        return Outcome.of(False, f"{visit} was over already.")
    if call != "front":
        ending = "is completed" if after.state == "completed" else "is ended, and counts as no purchase"
        return Outcome.of(True, f"{visit} {ending}.")
    if not logged:
        return Outcome.of(False, f"{visit} was moved to the front already.")
    if after.state == "away":
        return Outcome.of(True, f"{visit} is away, and will be at the front on their return.")
    where = f"at position {after.position:,}" if after.position else after.state
    return Outcome.of(True, f"{visit} is moved to the front, and is now {where}.")


def _who(line: Line) -> str:
    return "requests" if line.by_request else "visitors"


def _causes(line: Line) -> Iterator[str]:
    document, settings = line.client.document, line.settings
    mode = _STATES.get(document.mode, document.mode)
    if settings.observe:
        yield "Every request passes."
        if document.mode != "open":
            yield f"It will be {mode} once observe is off."
        return
    if line.client.parent and document.mode == line.client.parent.document.mode != "open":
        yield f"The whole room is {mode}: resume {line.id.room} to end that."
    if document.mode != "everyone" and settings.closes_at and settings.closes_at <= line.now():
        yield f"It closed at {iso(settings.closes_at)}: to open it, move closes_at or turn it off."
    if line.phase == "early" and settings.opens_at:
        yield f"It opens at {iso(settings.opens_at)}."
    if line.client.left == 0:
        closed = line.own.mode == "closed"
        yield f"{'It is also closed. Resume and add' if closed else 'Add'} to the stock to let anyone in."
    if line.phase == "paused" and line.by_request:
        yield f"No request starts, and each is refused once it has waited {duration(settings.max_wait)}."
    elif line.phase == "paused":
        yield "Visitors can join, but nobody new is let in."
    elif document.mode == "paused":
        yield "It is also paused."


def _setting(line: Line, before: Document, name: str) -> str:
    value = show_setting(name, line.own.overrides.get(name))
    if name not in line.own.overrides:
        was = "is back to" if name in before.overrides else f"is not overridden on {line.name}, and stays at"
        return f"{name} {was} {_source(line, name)}."
    if before.overrides.get(name, ...) == line.own.overrides[name]:
        return f"{name} is {value} already."
    text = f"{name} is now {value}{' in each line' * line.has_keys}, until you revert it."
    if name == "capacity" and name in line.adjusted and line.settings.stock is not None:
        text += f" Adaptive capacity allows {line.adjusted[name]:,}, and with a stock the lower holds."
    elif name in line.adjusted:
        text += " Nothing adjusts it meanwhile."
    if name == "capacity" and (left := line.client.left) and left < line.settings.capacity:
        text += f" The stock leaves room for only {left:,}."
    return text


def _source(line: Line, name: str) -> str:
    """The value that lies beneath the line's own override, and where it comes from if not from the code."""
    room = line.client.parent.document.overrides if line.client.parent else {}
    if name in room:
        return f"{show_setting(name, room[name])} (set for the whole room)"
    value = line.adjusted.get(name, getattr(line.own.code, name))
    if _is_stand_in(line, name, value):
        return EACH_ITS_OWN
    if name not in line.adjusted:
        return show_setting(name, value)
    is_ceiling = name == "capacity" and line.has_keys and line.config.capacity_by_key
    return f"{f'{EACH_ITS_OWN}, up to ' * is_ceiling}{show_setting(name, value)} (adjusted automatically)"


def _is_stand_in(line: Line, name: str, value: object) -> bool:
    return line.has_keys and (name, value) in (("capacity", 1), ("stock", None), ("stock", UNKNOWN))
