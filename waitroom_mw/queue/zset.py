"""The part of a Redis sorted set that the machine uses, so that Python and Lua read alike.

It is laid out so that a million members never stall the event loop. In a sorted list of tuples, each
full run of the garbage collector would visit them all, and one dict would be resized and freed at once.
"""

from bisect import bisect_left
from collections import defaultdict
from struct import Struct

_RECORD = Struct(">Q24s")  # a score and a member, whose bytes sort as the pair does
_BIAS = 2**63
WIDTH = _RECORD.size
PAGE = 2048  # records
SHARDS = 64


class ZSet:
    """Members of up to 24 ASCII characters, ordered by score, then by name."""

    def __init__(self) -> None:
        self._scores: defaultdict[int, dict[str, int]] = defaultdict(dict)
        self._pages: list[bytearray] = []
        self._sizes: list[int] = []
        self._bounds: list[bytes] = []  # what each page but the first starts from
        self._length = 0
        self._cleared: list[dict[str, int]] = []

    def __len__(self) -> int:
        return self._length

    def score(self, member: str) -> int | None:
        return self._scores[hash(member) % SHARDS].get(member) if self._length else None

    def add(self, member: str, score: int) -> None:
        self.remove(member)
        if not self._pages:
            self._pages, self._sizes = [bytearray()], [0]
        record = _record(score, member)
        number, index = self._find(record)
        page = self._pages[number]
        page[index * WIDTH : index * WIDTH] = record
        self._scores[hash(member) % SHARDS][member] = score
        self._sizes[number] += 1
        self._length += 1
        if self._sizes[number] == PAGE:
            half = len(page) // 2
            self._pages[number : number + 1] = page[:half], page[half:]
            self._sizes[number : number + 1] = PAGE // 2, PAGE // 2
            self._bounds.insert(number, bytes(page[half : half + WIDTH]))

    def remove(self, member: str) -> bool:
        score = self._scores[hash(member) % SHARDS].pop(member, None) if self._length else None
        if score is None:
            return False
        number, index = self._find(_record(score, member))
        del self._pages[number][index * WIDTH : (index + 1) * WIDTH]
        self._sizes[number] -= 1
        self._length -= 1
        if not self._sizes[number] and self._bounds:
            del self._pages[number], self._sizes[number], self._bounds[max(0, number - 1)]
        return True

    def rank(self, member: str) -> int | None:
        score = self.score(member)
        return None if score is None else self._before(_record(score, member))

    def count(self, up_to: int) -> int:
        """How many members have this score or a lower one."""
        return self._before(_record(up_to + 1, "")) if self._length else 0

    def range(self, start: int, stop: int) -> list[tuple[int, str]]:
        records = b""
        for page, size in zip(self._pages, self._sizes, strict=True):
            if stop <= max(0, start):
                break
            if start < size:
                records += page[max(0, start) * WIDTH : stop * WIDTH]
            start, stop = start - size, stop - size
        return [(score - _BIAS, name.rstrip(b"\0").decode()) for score, name in _RECORD.iter_unpack(records)]

    def drop_first(self, count: int) -> None:
        for _, member in self.range(0, count):
            self.remove(member)

    def clear(self) -> None:
        self._cleared += self._scores.values()
        self._scores.clear()
        self._pages, self._sizes, self._bounds, self._length = [], [], [], 0

    def tidy(self) -> None:
        """Free a little of what was cleared."""
        del self._cleared[-1:]

    def _find(self, record: bytes) -> tuple[int, int]:
        number = bisect_left(self._bounds, record + b"\0")
        page = self._pages[number]
        offsets = range(0, len(page), WIDTH)
        return number, bisect_left(offsets, bytearray(record), key=lambda at: page[at : at + WIDTH])

    def _before(self, record: bytes) -> int:
        number, index = self._find(record)
        return sum(self._sizes[:number]) + index


def _record(score: int, member: str) -> bytes:
    return _RECORD.pack(score + _BIAS, member.encode())
