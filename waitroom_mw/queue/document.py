"""All that the store keeps of a room beside its line: settings, controls, and the log of changes."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from waitroom_mw.queue.protocol import Ask, Move, Operation, Peek
from waitroom_mw.queue.settings import Settings
from waitroom_mw.runtime.translations import ENGLISH, Translations, translated

Mode: TypeAlias = Literal["open", "paused", "closed", "everyone"]
Phase: TypeAlias = Mode | Literal["early"]
MessageName: TypeAlias = Literal["message", "closed_message"]

CHANGES_KEPT = 100
MOVES_KEPT = 100
ADDITIONS_KEPT = 100
_STRICTEST_FIRST = ("closed", "paused", "everyone", "open")  # "open" says nothing, so it comes last


class Change(NamedTuple):
    at: float
    """Seconds since the Unix epoch."""
    what: str
    before: Any
    after: Any


@dataclass(frozen=True)
class Document:
    code: Settings
    automatic: Mapping[str, Any] = field(default_factory=dict)
    """What features have set, on top of the code's values."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """What an operator has set, on top of both."""
    mode: Mode = "open"
    message: str | None = None
    closed_message: str | None = None
    translations: Mapping[str, Translations] = field(default_factory=dict)
    """Each of those two by language, if it was given so."""
    changes: tuple[Change, ...] = ()
    moved: Mapping[str, int] = field(default_factory=dict)
    """The ranks of the visits that an operator has moved to the front, which their tickets do not carry."""
    additions: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The latest additions to the stock, by the digest of their key: the units, and the call's own id."""
    author: str = ""
    """The worker that `code` is from."""
    founded: int = 0
    """The birth of the line, if the worker that first stored this found nothing there."""
    in_doubt: bool = False
    """Whether data was lost that no worker remembered, and no operator has checked the count since."""
    settings: Settings = field(init=False)

    def __post_init__(self) -> None:
        settings = self.code.changed({**self.automatic, **self.overrides})
        object.__setattr__(self, "overrides", {name: getattr(settings, name) for name in self.overrides})
        if settings.stock is not None and self.automatic.get("capacity", math.inf) < settings.capacity:
            # With a stock, each is a ceiling on one capacity, so an override lifts none of the others.
            settings = settings.changed({"capacity": self.automatic["capacity"]})
        object.__setattr__(self, "settings", settings)
        current = {
            name: it for name, it in self.translations.items() if translated(it) == getattr(self, name)
        }
        object.__setattr__(self, "translations", current)

    @property
    def has_stock(self) -> bool:
        """Whether the code has one: a number, or a function that a feature reads."""
        return self.code.stock is not None or "stock" in self.automatic

    def texts(self, name: MessageName) -> Translations:
        """Return a message by language. One that was given as plain text counts as English."""
        return self.translations.get(name) or ({ENGLISH: text} if (text := getattr(self, name)) else {})

    def shown(self, phase: str) -> Translations:
        """The message that visitors see, by language. A closing message replaces the posted one."""
        return self.texts("closed_message" if phase == "closed" and self.closed_message else "message")

    def saying(self, name: MessageName, texts: Translations) -> dict[str, Any]:
        """The parts for `edited` that set a message."""
        others = {other: it for other, it in self.translations.items() if other != name}
        own = {name: texts} if texts.keys() - {ENGLISH} else {}
        return {name: translated(texts), "translations": others | own}

    def phase(self, now: float, taken: int = 0) -> Phase:
        """The mode, or what the times and the stock make of it. Observing overrules them all."""
        if self.settings.observe:
            return "everyone"
        opens_at, closes_at = self.settings.opens_at, self.settings.closes_at
        if self.mode not in ("closed", "everyone"):
            if closes_at is not None and now >= closes_at:
                return "closed"
            if opens_at is not None and now < opens_at:
                return "early"
        return "closed" if self.settings.left(taken) == 0 else self.mode

    def edited(self, at: float, **parts: Any) -> "Document":
        """Return a copy with these parts replaced, and with the changes in its log."""
        new = dataclasses.replace(self, **parts)
        before = self._for_the_log()
        for name, after in new._for_the_log().items():
            if before[name] != after:
                new = new.logged(Change(at, name, before[name], after))
        return new

    def _for_the_log(self) -> dict[str, Any]:
        values = {**vars(self.settings), **self.overrides}  # an override, even if a lower ceiling holds
        values |= {name: getattr(self, name) for name in ("mode", "message", "closed_message")}
        for name, texts in self.translations.items():
            values[name] = " | ".join(f"{tag}: {text}" for tag, text in texts.items())
        return values

    def logged(self, change: Change) -> "Document":
        return dataclasses.replace(self, changes=(*self.changes, change)[-CHANGES_KEPT:])

    def moving(self, id: str, rank: int) -> "Document":
        return dataclasses.replace(self, moved=dict([*{**self.moved, id: rank}.items()][-MOVES_KEPT:]))

    def ranked(self, operations: Sequence[Operation]) -> Sequence[Operation]:
        """The operations, with each moved visit's rank in place of its ticket's."""
        moved = self.moved
        return [
            it._replace(rank=moved[it.id]) if isinstance(it, Ask | Move | Peek) and it.id in moved else it
            for it in operations
        ]

    def under(self, room: "Document") -> "Document":
        """Return a key's document with what it inherits: the room's values hold, unless it has its own.

        Of two modes the stricter holds, so that closing a room closes all of it. An adaptive
        capacity replaces that of a line which started with one, and is a ceiling for any other.
        """
        automatic, adaptive = dict(self.automatic), room.automatic.get("capacity")
        if adaptive and ("capacity" in automatic or adaptive < self.code.capacity):
            automatic["capacity"] = adaptive
        return dataclasses.replace(
            self,
            automatic=automatic,
            overrides={**room.overrides, **self.overrides},
            mode=min(room.mode, self.mode, key=_STRICTEST_FIRST.index),
            message=self.message or room.message,
            closed_message=self.closed_message or room.closed_message,
            translations={name: it for name, it in room.translations.items() if not getattr(self, name)}
            | dict(self.translations),
        )

    def regaining(self, known: "Document") -> "Document":
        """Return a copy that has back what a loss of data took from `known`. Later changes stay."""
        lost, since = known.changed_since(self), self.changed_since(known)
        if not since:
            automatic = {**self.automatic, **known.automatic}
            return dataclasses.replace(known, code=self.code, automatic=automatic, author=self.author)
        newer = {it.what for it in since}
        controls = {"mode", "message", "closed_message"} - newer

        def merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
            kept = {name: it for name, it in old.items() if name not in newer}
            return kept | {name: it for name, it in new.items() if name in newer}

        return dataclasses.replace(
            self,
            **{name: getattr(known, name) for name in controls},
            overrides=merged(known.overrides, self.overrides),
            translations=merged(known.translations, self.translations),
            additions=(self if "stock" in newer else known).additions,
            changes=tuple(sorted([*self.changes, *lost], key=lambda it: it.at))[-CHANGES_KEPT:],
            moved=dict([*{**known.moved, **self.moved}.items()][-MOVES_KEPT:]),
            founded=known.founded,
            in_doubt=known.in_doubt,
        )

    def changed_since(self, other: "Document") -> list[Change]:
        """The changes that `other` lacks, apart from those that its log is too short for."""
        start = other.changes[0].at if len(other.changes) == CHANGES_KEPT else 0
        shared = {json.dumps(it) for it in other.changes}
        return [it for it in self.changes if it.at >= start and json.dumps(it) not in shared]

    def dump(self) -> str:
        parts = {name: getattr(self, name) for name in _PARTS}
        return json.dumps(parts | {"code": dataclasses.asdict(self.code)})

    @classmethod
    def load(cls, text: str) -> "Document":
        parts = json.loads(text)
        changes = tuple(Change(*change) for change in parts.pop("changes"))
        return cls(Settings(**parts.pop("code")), changes=changes, **parts)


_PARTS = tuple(each.name for each in dataclasses.fields(Document) if each.init)
