"""A page that is rendered once, and then only has its blanks filled in."""

from collections.abc import Callable, Iterable, Mapping
from html import escape
from secrets import token_hex


class Prerendered:
    def __init__(self, render: Callable[..., str], blanks: Iterable[str]) -> None:
        mark = token_hex()
        parts = render(**{name: f"{mark}{name}{mark}" for name in blanks}).split(mark)
        self._parts = [part.encode() for part in parts]
        self._names = parts[1::2]

    def fill(self, texts: Mapping[str, str], **markup: str) -> bytes:
        values = {name: escape(text) for name, text in texts.items()} | markup
        parts = self._parts.copy()
        parts[1::2] = [values[name].encode() for name in self._names]
        return b"".join(parts)
