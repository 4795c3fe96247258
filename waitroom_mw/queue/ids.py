"""The names of lines and of visits."""

import re
import unicodedata
from typing import NamedTuple

ID_LENGTH = 22
TAIL = 10  # the hex digits at the end of a visit's id, of which its reference is another spelling
_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # Crockford's base 32
_PAIRS = [first + second for first in _DIGITS for second in _DIGITS]
_LOOKALIKES = str.maketrans("ILO", "110")
# Beside what is no letter or digit: the strokes that Japanese and Korean keyboards give for a dash.
_SEPARATORS = re.compile(r"[\W_\u30fc\u1173]")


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


def is_visit_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(f"[0-9a-f]{{{ID_LENGTH}}}", text) is not None


def reference_of(visit_id: str) -> str:
    """Return a visit's name for people, such as K7M2-9QXA. It is the last 40 bits of the id.

    In a line of a million, about one reference in a million belongs to two visits.
    """
    bits = int(visit_id[-TAIL:], 16)
    return f"{_PAIRS[bits >> 30]}{_PAIRS[bits >> 20 & 1023]}-{_PAIRS[bits >> 10 & 1023]}{_PAIRS[bits & 1023]}"


def parse_reference(typed: str) -> str | None:
    """Return a reference as `reference_of` writes it, however it was typed, or None if it is not one."""
    text = _SEPARATORS.sub("", unicodedata.normalize("NFKC", typed)).upper().translate(_LOOKALIKES)
    return f"{text[:4]}-{text[4:]}" if re.fullmatch(f"[{_DIGITS}]{{8}}", text) else None


def tail_of(reference: str) -> str:
    """Return how the id of a visit with this reference ends."""
    bits = 0
    for digit in reference.replace("-", ""):
        bits = bits * 32 + _DIGITS.index(digit)
    return f"{bits:0{TAIL}x}"
