"""The name of a line."""

from typing import NamedTuple


class LineId(NamedTuple):
    """A room, and one of its keys. The room's own line has no key."""

    room: str
    key: str = ""

    @classmethod
    def parse(cls, text: str) -> "LineId":
        room, _, key = text.partition(".")
        return cls(room, key)

    def __str__(self) -> str:
        """As it is written in URLs, cookies and commands: `checkout`, or `events.7`."""
        return f"{self.room}.{self.key}" if self.key else self.room
