"""A session that copies its data from the cache only on the first use that could change it."""

import marshal
from collections.abc import Callable
from typing import Any

from waitroom_mw.sessions.session import Session

_NESTED = (dict, list)
_CHANGE_OR_HAND_OUT = (
    *("__setitem__", "__delitem__", "__ior__", "clear", "pop", "popitem", "setdefault", "update"),
    *("__iter__", "__or__", "__ror__", "copy", "items", "values"),  # dict(session) asks __iter__
    "_extras",
)
_LOOK = ("__eq__", "__ne__", "__repr__", "__reversed__", "keys")


class Borrowed(Session):
    """A Session that shares its nested values with the cache, and so is certain to be untouched.

    Most requests read a string or a number, and nothing else. Any other use makes it a plain Session.
    It notes each use itself, for `Vary: Cookie`, since an old Starlette does not call `mark_accessed`.
    """

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        self.accessed = True
        value = dict.__getitem__(self, key)
        return _own(self)[key] if type(value) in _NESTED else value

    def get(self, key: str, default: Any = None, /) -> Any:
        self.accessed = True
        value = dict.get(self, key, default)
        return _own(self).get(key, default) if type(value) in _NESTED and key in self else value

    def __contains__(self, key: object) -> bool:
        self.accessed = True
        return dict.__contains__(self, key)

    def __len__(self) -> int:
        self.accessed = True
        return dict.__len__(self)


def _own(session: Session) -> Session:
    """Turn a Borrowed into a plain Session with values of its own."""
    if type(session) is Borrowed:
        session.accessed = True
        # The app already holds this object, and it must be a real dict, so it cannot be replaced or
        # wrapped. A flag would put a Python method before every dict operation for the rest of the
        # request, and copying up front would make every request pay for its session's size.
        session.__class__ = Session  # type: ignore[assignment]
        session.update(marshal.loads(session.stored.frozen))
    return session


def _owning(name: str) -> Callable[..., Any]:
    return lambda self, /, *arguments, **named: getattr(_own(self), name)(*arguments, **named)


def _looking(name: str) -> Callable[..., Any]:
    method = getattr(dict, name)

    def look(self: Session, /, *arguments: object) -> Any:
        self.accessed = True
        return method(self, *arguments)

    return look


for _name in _LOOK:
    setattr(Borrowed, _name, _looking(_name))
for _name in _CHANGE_OR_HAND_OUT:
    setattr(Borrowed, _name, _owning(_name))
