"""Each worker's copy of the incidents that are open or untold, for a store that comes back empty."""

import asyncio
import json
from collections.abc import Sequence

from waitroom_mw.alerts import Condition, Evaluator, Event
from waitroom_mw.monitoring.state import INCIDENT_KEPT, STATE_KEPT, load_state
from waitroom_mw.runtime.signing import new_id
from waitroom_mw.runtime.table import Row, Table

UNTOLD = 200


class Backup:
    """The row `era` holds a random id, so a new one says that the store has lost its rows."""

    def __init__(self, conditions: Sequence[Condition], shared: Table, incidents: Table) -> None:
        self._conditions, self._shared, self._incidents = conditions, shared, incidents
        self._era = ""
        self._number = 0  # no incident in this copy has a higher one
        self._open: list[Event] = []
        self._untold: list[Row] = []
        self._told: dict[str, int] = {}

    async def last_told(self, channel: str, at_least: int = 0) -> int:
        """The number of the last incident that a channel was told. The store learns it if it is behind."""
        self._told[channel] = known = max(at_least, self._told.get(channel, 0))
        text = await self._shared.get(f"told:{channel}")
        if known > int(text or 0):
            await self._shared.put(f"told:{channel}", str(known), STATE_KEPT, expect=text)
        self._told[channel] = max(int(text or 0), self._told[channel])
        return self._told[channel]

    async def refresh(self, now: float) -> None:
        """Bring the copy up to date, or put it back if the store has lost it."""
        shared, incidents = self._shared, self._incidents
        untold, news = await asyncio.gather(
            incidents.rows(UNTOLD, low=min(self._told.values(), default=0) + 1),
            incidents.rows(1, low=self._number + 1),
        )
        text = await shared.get("state") if news or not self._era else ""  # it can be large
        # The era is read last, so that it vouches for all that was read before.
        _, era = await asyncio.gather(shared.put("era", new_id(), STATE_KEPT, expect=""), shared.get("era"))
        if self._era not in ("", era):
            await self._put_back(now)
        else:
            self._untold = untold
            if text:
                state = load_state(text)
                self._number = state["number"]
                self._open = Evaluator(self._conditions, state.get("evaluator")).incidents
        self._era = era or self._era

    async def _put_back(self, now: float) -> None:
        shared = self._shared
        await asyncio.gather(*map(self.last_told, self._told))
        await asyncio.gather(
            *(self._incidents.put(row.key, row.text, INCIDENT_KEPT, row.score) for row in self._untold)
        )
        while self._open:
            text = await shared.get("state")
            state = load_state(text)
            if state.get("restored", 0) >= self._number:
                return  # another worker knew as much, and its incidents may have closed since
            evaluator = Evaluator(self._conditions, state.get("evaluator"))
            evaluator.reopen(self._open, now)
            state |= {
                "evaluator": evaluator.dump(),
                "number": max(state["number"], self._number),
                "restored": self._number,
            }
            if await shared.put("state", json.dumps(state), STATE_KEPT, expect=text):
                return
