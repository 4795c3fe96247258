"""The part of a Redis sorted set that the machine uses, so that Python and Lua read alike."""

from sortedcontainers import SortedList


class ZSet:
    """Members ordered by score, then by name."""

    def __init__(self) -> None:
        self._scores: dict[str, int] = {}
        self._sorted: SortedList[tuple[int, str]] = SortedList()

    def __len__(self) -> int:
        return len(self._sorted)

    def score(self, member: str) -> int | None:
        return self._scores.get(member)

    def add(self, member: str, score: int) -> None:
        self.remove(member)
        self._scores[member] = score
        self._sorted.add((score, member))

    def remove(self, member: str) -> bool:
        score = self._scores.pop(member, None)
        if score is not None:
            self._sorted.remove((score, member))
        return score is not None

    def rank(self, member: str) -> int | None:
        score = self._scores.get(member)
        return None if score is None else self._sorted.bisect_left((score, member))

    def count(self, up_to: int) -> int:
        """How many members have this score or a lower one."""
        return self._sorted.bisect_left((up_to + 1, ""))

    def range(self, start: int, stop: int) -> list[tuple[int, str]]:
        return list(self._sorted.islice(start, stop))

    def drop_first(self, count: int) -> None:
        for _, member in self.range(0, count):
            self.remove(member)

    def clear(self) -> None:
        self._scores, self._sorted = {}, SortedList()
