"""Priority for members, with a share kept for everyone else."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Sequence

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.feature import Host, Panel
from waitroom_mw.queue.protocol import Location, Peek
from waitroom_mw.room import Room
from waitroom_mw.room.directory import MOST_LINES
from waitroom_mw.room.options import Bypass
from waitroom_mw.runtime import options
from waitroom_mw.runtime.batching import GroupCommit
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.sale import ranks
from waitroom_mw.sale.base import SaleFeature, Stage
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.hooks import Proceed
from waitroom_mw.web.question import Question
from waitroom_mw.web.standing import Arrival, Standing

BATCH = 128
ATTEMPTS = 20
KEPT = 7 * 86_400


class Members(SaleFeature):
    """Whom `is_member` accepts goes ahead, but the share `others` of admissions is for the rest."""

    stage = Stage.MEMBERS

    def __init__(
        self, is_member: Bypass, *, others: float = 0.25, rooms: Sequence[str] | None = None
    ) -> None:
        super().__init__(rooms=rooms)
        self._is_member = Question("is_member", is_member, "count as no member's")
        self._others = options.number("others", others, 0.01, 0.99)

    def install(self, host: Host) -> None:
        super().install(host)
        self._batches: Recent[Gate, GroupCommit[str, int]] = Recent(MOST_LINES)

    async def join(self, gate: Gate, arrival: Arrival, proceed: Proceed) -> Standing:
        if arrival.rank > 0 or not await self._is_member.about(arrival.request):
            return await proceed()
        if arrival.rank:
            arrival.rank = ranks.favoured(arrival.rank, self._others)
        else:
            batches = self._batches.get(gate) or GroupCommit(functools.partial(self._rank, gate), BATCH)
            self._batches.put(gate, batches)
            arrival.rank = await batches.submit(arrival.id)
        self.count(gate, "Joined")
        return await proceed()

    async def _rank(self, gate: Gate, ids: list[str]) -> list[int]:
        """In an outage, members stand by order like everyone."""
        table, line = gate.room.table("members"), gate.line

        with contextlib.suppress(StoreUnavailableError):
            for _ in range(ATTEMPTS):
                text = await table.get(gate.name)
                lane = ranks.Lane(*json.loads(text or "[]")[:2])
                skips = list(lane.reach(len(ids), self._others))
                sights = await asyncio.gather(*(line.send(Peek("", lane.tail, skip)) for skip in skips))
                behind = {
                    skip: it.behind if isinstance(it, Location) else 0
                    for skip, it in zip(skips, sights, strict=True)
                }
                lane, given = lane.extend(len(ids), self._others, behind, line.view.snapshot.stamp)
                if await table.put(gate.name, json.dumps([*lane, ids[0]]), KEPT, expect=text):
                    return given
        return [0] * len(ids)

    async def panel(self, room: Room) -> Panel:
        return Panel(
            "Members", await self.counts(room, "Joined") | {"Kept for others": f"{self._others:.0%}"}
        )
