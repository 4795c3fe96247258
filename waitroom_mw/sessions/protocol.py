"""What a worker asks of the session store. Lua reads these by name. Times are in milliseconds."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from waitroom_mw.sessions.fields import Fields

LOG_LENGTH = 50_000  # changes that the store remembers for the workers' caches
NEWS = 2000  # changes in one reply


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
    id: str
    lifetime: Lifetime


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


class Delete(NamedTuple):
    id: str
    user: str | None


class Take(NamedTuple):
    """Remove and return the fields with a prefix. With the same token, it returns them again."""

    id: str
    prefix: str
    token: str


class UserSessions(NamedTuple):
    user: str


class UserData(NamedTuple):
    """Change a user's own area, and read it."""

    user: str
    changed: Fields
    removed: Sequence[str] = ()


Operation: TypeAlias = Load | Renew | Save | Delete | Take | UserSessions | UserData


class Result(NamedTuple):
    version: int
    """0 if there is no such session."""
    idle_left: int
    age_left: int
    fields: Fields


NOTHING = Result(0, 0, 0, {})


class Reply(NamedTuple):
    results: list[Result]
    cursor: str
    news: list[tuple[str, int]] | None
    """Ids and versions, 0 for ended, since the worker's cursor. None if the store cannot tell."""
