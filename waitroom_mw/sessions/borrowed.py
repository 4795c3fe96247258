"""Most requests read a string or a number from their session, and nothing else. They copy nothing."""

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


class Borrowed(Session):
    """Shares its nested values with the cache, until anything could change them or the dict itself.

    Then it becomes a plain Session. So while it is Borrowed, it is certain to be untouched.
    """

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        value = dict.__getitem__(self, key)
        return _own(self)[key] if type(value) in _NESTED else value

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def _own(session: Session) -> Session:
    if type(session) is Borrowed:
        session.__class__ = Session  # type: ignore[assignment]
        session.update(marshal.loads(session.stored.frozen))
    return session


def _owning(name: str) -> Callable[..., Any]:
    return lambda self, /, *arguments, **named: getattr(_own(self), name)(*arguments, **named)


for _name in _CHANGE_OR_HAND_OUT:
    setattr(Borrowed, _name, _owning(_name))
