"""Posting and taking down the operator's messages, and saying what visitors see then."""

from collections.abc import Iterator, Sequence

from waitroom_mw.queue.document import Document
from waitroom_mw.room.desk.outcomes import Outcome, what_holds
from waitroom_mw.room.line import Line
from waitroom_mw.runtime.translations import translated


async def take_down(line: Line) -> None:
    """Remove the posted message and the closing one. `close` would undo a colleague's `resume`."""
    await line.announce(None)
    await line.client.configure(lambda it: it.edited(line.now(), closed_message=None))


def outcome(line: Line, before: Document, steered: Sequence[Line]) -> Outcome:
    """`before` is the line's own document, and `steered` those of a room's lines that may differ from it."""
    own = line.own
    posted, closing = (before.texts(it) != own.texts(it) for it in ("message", "closed_message"))
    if own.message:
        return Outcome.of(posted, *_of_posting(line, steered))
    if closing:
        done = "Both messages are taken down." if posted else "The closing message is taken down."
    elif posted:
        done = "The message is taken down."
    else:
        done = f"There was no {'posted ' * bool(own.closed_message)}message to take down."
    return Outcome.of(posted or closing, done, *_still_seen(line, steered), closing * what_holds(line))


def _of_posting(line: Line, steered: Sequence[Line]) -> Iterator[str]:
    if line.phase == "everyone" or _has_closing_message(line):
        why = "the closing message replaces it" if line.phase == "closed" else "nobody is made to wait"
        yield f"The message is kept, but nobody sees it now: {why}. {what_holds(line)}"
        return
    if line.phase == "closed":
        yield f"Those who are turned away see the message. {what_holds(line)}"
    else:
        yield "Those who wait see the message."
    for it in steered:
        if it.own.message or _has_closing_message(it):
            yield f"Line {it.name} does not show it."


def _still_seen(line: Line, steered: Sequence[Line]) -> Iterator[str]:
    if text := _seen(line):
        kind = "closing message" if _has_closing_message(line) else "message"
        whose = "" if line.own.closed_message else " of the whole room"
        yield f'The {kind}{whose} is still shown: "{text}".'
    for it in steered:
        if _seen(it) not in (None, text):
            yield f"Line {it.name} still shows its own."


def _seen(line: Line) -> str | None:
    return translated(line.client.document.shown(line.phase))


def _has_closing_message(line: Line) -> bool:
    return line.phase == "closed" and bool(line.client.document.closed_message)
