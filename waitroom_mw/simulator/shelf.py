"""How a simulated stock sold, and whether the chances that waiters were told came true."""

from collections import Counter
from dataclasses import dataclass

from waitroom_mw.queue.forecast import Chance
from waitroom_mw.simulator.crowd import Visitor


@dataclass(frozen=True, kw_only=True)
class Sale:
    stock: int
    sold: int
    sold_out_at: float | None
    told: dict[Chance, int]
    """By chance: those who were ever told it, and stayed until their turn or the end."""
    served: dict[Chance, int]
    """Of those, the ones who were let in, with a unit to buy."""


class Shelf:
    def __init__(self, stock: int) -> None:
        self._stock = stock
        self._waiting: dict[int, tuple[Visitor, set[Chance]]] = {}
        self._served = Counter[Chance]()

    def told(self, visitor: Visitor, chance: Chance | None) -> None:
        if chance:
            self._waiting.setdefault(visitor.number, (visitor, set()))[1].add(chance)

    def admitted(self, visitor: Visitor) -> None:
        if told := self._waiting.pop(visitor.number, None):
            self._served.update(told[1])

    def sale(self, sold: int, now: float) -> Sale:
        missed = Counter(
            it for who, chances in self._waiting.values() if who.gives_up > now for it in chances
        )
        told = dict(sorted((missed + self._served).items()))
        return Sale(
            stock=self._stock,
            sold=sold,
            sold_out_at=now if sold >= self._stock else None,
            told=told,
            served={chance: self._served[chance] for chance in told},
        )
