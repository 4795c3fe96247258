"""What a replay keeps its visits in. A million of them fit, because none is an object."""

from array import array
from bisect import bisect_left, insort

ID_BYTES = 11
PAGE = 1024


class SortedNumbers:
    """Whole numbers in order, at eight bytes each. Counting is quickest near the front."""

    def __init__(self) -> None:
        self.size = 0
        self._pages: list[array[int]] = []
        self._lasts: list[int] = []  # no number of a page is higher, and none of the next is lower

    def add(self, number: int) -> None:
        self.size += 1
        pages, lasts = self._pages, self._lasts
        if lasts and number < lasts[-1]:
            at = bisect_left(lasts, number)
            insort(page := pages[at], number)
            if len(page) > 2 * PAGE:
                pages[at : at + 1] = page[:PAGE], page[PAGE:]
                lasts.insert(at, page[PAGE - 1])
        elif lasts and len(pages[-1]) < PAGE:
            pages[-1].append(number)
            lasts[-1] = number
        else:
            pages.append(array("q", [number]))
            lasts.append(number)

    def remove(self, number: int) -> None:
        """It must be there."""
        self.size -= 1
        page = self._pages[at := bisect_left(self._lasts, number)]
        del page[bisect_left(page, number)]
        if page:
            self._lasts[at] = page[-1]
        else:
            del self._pages[at], self._lasts[at]

    def below(self, number: int) -> int:
        at = bisect_left(self._lasts, number)
        if at == len(self._pages):
            return self.size
        return sum(map(len, self._pages[:at])) + bisect_left(self._pages[at], number)

    def any_below(self, number: int) -> bool:
        return self.size > 0 and self._pages[0][0] < number


class Ids:
    """Gives each visit's id a number, from 1. It is a hash table that never grows, and so never pauses."""

    def __init__(self, expected: int) -> None:
        self._heads = array("i", [0]) * (expected + 1)
        self._next = array("i", [0])
        self._hashes = array("q", [0])  # of 64 bits, so they stand for the ids
        self._ids = bytearray(ID_BYTES)

    def find(self, id: str) -> int:
        """Return 0 for an id that has no number."""
        number = self._heads[(hashed := hash(id)) % len(self._heads)]
        while number and self._hashes[number] != hashed:
            number = self._next[number]
        return number

    def add(self, id: str) -> int:
        number, head = len(self._next), hash(id) % len(self._heads)
        self._next.append(self._heads[head])
        self._hashes.append(hash(id))
        self._ids += bytes.fromhex(id)
        self._heads[head] = number
        return number

    def __getitem__(self, number: int) -> str:
        return self._ids[number * ID_BYTES : (number + 1) * ID_BYTES].hex()
