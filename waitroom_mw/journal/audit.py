"""Judging each admission by who was waiting, as the replay has counted them and not as the machine did."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import IntEnum

from waitroom_mw.journal.entries import Entry
from waitroom_mw.journal.visits import Crowd, Visits

IN_ORDER, UNCHECKED, UNEXPLAINED = "in_order", "unchecked", "unexplained"
REASONS = {
    "invitation": "An invitation",
    "membership": "Membership",
    "draw": "The draw",
    "moved": "Moved by an operator",
    "feature": "Ranked by another feature",
    "regained": "Regained a lapsed slot",
    "several_slots": "Several slots were free",
    "away": "Earlier ones were away or asleep",
    "outage": "An outage or a rebuild",
}
PUT_AHEAD = frozenset({"invitation", "membership", "moved", "feature"})
LAST_UNITS = 10


class Entered(IntEnum):
    """How a visit got in at its latest admission."""

    IN_TURN = 0
    PAST_THE_PRESENT = 1
    PUT_AHEAD = 2


def reason_of(priority: str) -> str:
    """Return the verdict on passing somebody by a rank that was given for this reason."""
    if not priority:
        return UNEXPLAINED
    return priority if priority in REASONS or priority == UNCHECKED else "feature"


class Audit:
    def __init__(self, visits: Visits) -> None:
        self.verdicts = Counter[str]()
        self._visits = visits
        self._entered = bytearray()  # by visit
        self._last_buyers: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)

    def judge(self, visit: int, crowd: Crowd, admission: Entry) -> tuple[str, int]:
        """Return the verdict on an admission from the line, and how many present visitors stood ahead."""
        visits = self._visits
        rank, order = visits.rank[visit] or admission.rank, visits.order[visit]
        ahead = admission.position - 1  # the machine's own count may convict, but never acquits
        if crowd.ranks.any_below(rank):
            ahead = max(ahead, crowd.ranks.below(rank))

        if ahead >= admission.number:
            verdict = UNEXPLAINED
        elif not order:
            verdict = UNCHECKED
        elif (first := crowd.first_waiting.order()) >= order:
            verdict = IN_ORDER
        elif crowd.first_present.order() >= order:
            verdict = "outage" if first < crowd.lost_until else "away"
        elif rank < 0 and visits.admitted_at[visit]:
            verdict = "regained"
        elif rank != order and (visits.priority[visit] or rank < order):
            verdict = reason_of(visits.words[visits.priority[visit]])
        elif ahead:
            verdict = "several_slots"
        else:  # somebody who came earlier stands behind
            verdict = "feature" if crowd.set_back else UNEXPLAINED
        self.verdicts[verdict] += 1
        if visit >= len(self._entered):
            self._entered += bytes(len(visits.state) - len(self._entered))
        if ahead > 0:
            self._entered[visit] = Entered.PAST_THE_PRESENT
        else:
            self._entered[visit] = Entered.PUT_AHEAD if verdict in PUT_AHEAD else Entered.IN_TURN
        return verdict, ahead

    def note_purchase(self, visit: int, key: str) -> None:
        buyers = self._last_buyers[key]
        keep = heapq.heappush if len(buyers) < LAST_UNITS else heapq.heappushpop
        keep(buyers, (self._visits.admitted_at[visit], visit))

    @property
    def keys_with_purchases(self) -> Iterable[str]:
        return self._last_buyers.keys()

    def buyers_of_last_units(self, key: str, entered: Entered) -> list[int]:
        """Return those who got one of a line's last units, and got in that way."""
        found, units = [], 0
        for _, visit in sorted(self._last_buyers[key], reverse=True):
            if units < LAST_UNITS and entered in self._entered[visit : visit + 1]:
                found.append(visit)
            units += self._visits.units[visit]
        return found
