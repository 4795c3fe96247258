"""What a worker asks of the session store. Lua reads these by name. Times are in milliseconds."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from waitroom_mw.sessions.fields import Fields

LOG_LENGTH = 50_000  # changes that the store remembers for the workers' caches
CHANGES_A_REPLY = 2000
WORK = 10_000  # the most for one script, in fields read or written
FIELD_BYTES = 200  # so much text is about as much work as a field
LONGEST = 10 * 365 * 86_400_000  # a lifetime that stands for no limit
TRACE_LASTS = 3_600_000  # how long the store knows what became of an id, for requests still under way


class Lifetime(NamedTuple):
    idle: int
    """From the last use."""
    max_age: int
    """From the last write."""
    renew_after: int
    """A use is recorded only this long after the previous one."""


class Load(NamedTuple):
    """Read a session, which counts as a use."""

    id: str
    lifetime: Lifetime
    version: float = 0
    """A cached copy will do if it is this new."""


class Renew(NamedTuple):
    """Record a use from a worker's cache, `age` ago. It counts if the session was live at that time."""

    id: str
    lifetime: Lifetime
    age: int = 0


class Save(NamedTuple):
    """Change a session that exists. One that has ended stays so."""

    id: str
    lifetime: Lifetime
    user: str | None
    changed: Fields
    removed: Sequence[str] = ()
    create: bool = False
    previous: str | None = None
    """First move this session to `id`."""
    remember_for: int = 0
    """Create it only if that was never done, and remember that for so long."""
    limit: int | None = None
    """The size past which it may not grow."""
    checked: int = 0
    """The version on which the worker has found that the change fits."""
    lasts: int | None = None
    """A `max_age` of this session's own. It is stored, and then counts in place of the lifetime's."""


class Delete(NamedTuple):
    id: str
    user: str | None
    successor: str = ""
    """The session that a login begins in its place."""


class Take(NamedTuple):
    """Remove and return the fields with a prefix. With the same token, it returns them again."""

    id: str
    prefix: str
    token: str


class UserSessions(NamedTuple):
    """List a user's sessions in order to end them, and let no old cookie of theirs move in."""

    user: str
    remember_for: int


class UserData(NamedTuple):
    """Change a user's own area, or with no change read it."""

    user: str
    changed: Fields
    removed: Sequence[str] = ()
    limit: int | None = None


Operation: TypeAlias = Load | Renew | Save | Delete | Take | UserSessions | UserData
Group: TypeAlias = tuple[Operation, ...]
"""One request's operations. They run together, and none does if one is too large."""


class Status(StrEnum):
    """Why an operation did nothing. The first three are the trace that a session leaves under its id."""

    ENDED = "ended"
    MOVED = "moved"
    """By `regenerate`, with its data."""
    REPLACED = "replaced"
    """By `clear` and `regenerate`."""
    TOO_LARGE = "too_large"
    FULL = "full"
    """Redis has no memory for it."""


class Result(NamedTuple):
    version: int
    """0 if there is no such session."""
    idle_left: int
    age_left: int
    fields: Fields
    status: str = ""
    successor: str = ""
    """The id that followed this one. `age_left` is then that of the trace."""


NOTHING = Result(0, 0, 0, {})


class Reply(NamedTuple):
    results: list[list[Result]]
    """For each group, until the work for one script was done. The others have not run."""
    cursor: str
    changes: list[tuple[str, int]] | None
    """Ids and versions, 0 for ended, since the worker's cursor. None if the store cannot tell."""
