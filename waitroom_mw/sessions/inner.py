"""Living with another session middleware inside ours, as a mounted SQLAdmin has."""

from starlette.requests import cookie_parser
from starlette.types import Message, Scope


class InnerCookie:
    """The inner middleware's cookie. Both are called "session" by default, so this one is renamed."""

    def __init__(self, name: str) -> None:
        self._name = f"{name}_inner"
        self._ours, self._theirs = f"{name}=".encode(), f"{self._name}=".encode()

    def value(self, header: bytes) -> str | None:
        return cookie_parser(header.decode("latin-1")).get(self._name) if self._theirs in header else None

    def hand_in(self, scope: Scope, header: bytes) -> None:
        """Add the cookie to the request under its own name. Starlette reads the last of that name."""
        if value := self.value(header):
            others = [each for each in scope["headers"] if each[0] != b"cookie"]
            scope["headers"] = [
                *others,
                (b"cookie", b"%s; %s%s" % (header, self._ours, value.encode("latin-1"))),
            ]

    def hand_out(self, message: Message) -> Message:
        """Rename the cookie in the response."""
        headers = [
            (name, self._theirs + value.removeprefix(self._ours))
            if name.lower() == b"set-cookie" and value.startswith(self._ours)
            else (name, value)
            for name, value in message.get("headers", ())
        ]
        return {**message, "headers": headers}
