"""Every transition of a line, with no I/O and with time passed in. The twin of lua/machine.lua.

Nobody is ever called forward. A visitor asks, and is admitted if fewer present visitors stand ahead
than there are free slots. So many slots fill at once, a newcomer cannot take the slot of a waiter,
and a closed tab blocks nobody for longer than it takes to miss a poll.

Nothing runs on a timer either: each call begins with a sweep of what has fallen due. The sweep is
bounded, so an operation checks the deadlines of its own ticket again. Every operation is safe to run
twice, because a call that timed out may have run all the same.
"""

from collections.abc import Sequence

from waitroom_mw.queue.protocol import (
    FEED,
    FOREVER,
    NO_SALE,
    SALES_KEPT,
    TOKEN,
    UNLIMITED,
    Ask,
    Call,
    Configure,
    End,
    Extend,
    Full,
    Gone,
    Intent,
    Limits,
    Location,
    Move,
    Newcomer,
    Operation,
    Pass,
    Peek,
    Reason,
    Register,
    Registered,
    Reply,
    Rerank,
    Result,
    Return,
    Snapshot,
    Totals,
    Wait,
    Where,
)
from waitroom_mw.queue.state import (
    LONGEST_TTL,
    State,
    ending,
    is_doubtful,
    lease_end,
    lease_score,
    place_away_at,
    place_score,
    place_ttl,
    read_ending,
    sale_score,
    sale_units,
    ticket_came_back,
    unproven_score,
)
from waitroom_mw.queue.trail import Kind, Trail
from waitroom_mw.queue.zset import ZSet

OVERDUE = 3000  # a visitor whose poll is this late is away
NEXT_FEW = 3  # positions that always poll at the shortest interval
FRONT = -(2**52)  # puts the rank of a lapsed holder before any order
RECENT = 50  # passes in the completion rate
MILLION = 1_000_000
ENDED_FOR = 3_600_000_000  # how long, in microseconds, and for how many tickets, the reason is kept
ENDED_MOST = 100_000
AFTER_HOLD = 120_000  # the least time to finish in, for a holder who comes back late from a hold
SWEEP = 500
LAST_FEW = 10  # units of a supply, which go to one visitor at a time
LISTED = 10  # times the bound of a sweep: of more who go away at once, the trail has only the number
_ENDINGS = {Reason.COMPLETED: Kind.COMPLETED, Reason.LEFT: Kind.LEFT, Reason.REMOVED: Kind.REMOVED}


def poll_ttl(limits: Limits, position: int) -> int:
    """The TTL of a position, before its jitter."""
    climbed = min(max(0, position - NEXT_FEW), limits.ramp)
    ttl = limits.poll_shortest + (limits.poll_longest - limits.poll_shortest) * climbed // limits.ramp
    stretched = min(LONGEST_TTL, max(0, position - NEXT_FEW) * limits.stretch // 1000)
    return limits.flat_ttl or max(ttl, stretched)


def ticket_ttl(limits: Limits, position: int, order: int) -> int:
    """The TTL of a ticket, in whole tenths of a second. The jitter is its own, so its TTL falls steadily."""
    jittered = poll_ttl(limits, position) * (1000 - order % 97 * 37 % 97) // 100_000 * 100
    return max(limits.poll_shortest, jittered)


class Machine(State):
    """The state machine of one line."""

    def __init__(self, sweep: int = SWEEP, trail: Trail | None = None, key: str = "") -> None:
        super().__init__(Trail() if trail is None else trail, key)
        self._bound = sweep

    def run(self, call: Call, time: int) -> Reply:
        """Answer a call at `time`, in microseconds."""
        self.limits = call.limits
        self._more = False
        self._just_lapsed: list[str] = []
        self._journeys: list[int] = []
        self._cut_off = 0
        self._measure(self.open(call, time))
        if call.memory.revision != self.revision or 0 < call.deadline < self.time:
            return self._reply(call, None)
        for id in call.engaged:  # before the sweep, since they have been active all along
            if (lease := self.leases.score(id)) is not None:
                self._renew(id, lease, self.now, 0, came_back=0)
        if not call.more_to_come:
            self._sweep_passes()
        self._sweep_places()
        self._pass_over_sleepers()
        self._pass_over_unproven()
        results = [self._apply(operation) for operation in call.operations]
        self._watch_free_slots()
        return self._reply(call, results)

    def _apply(self, operation: Operation | Configure) -> Result:
        match operation:
            case Ask():
                return self._ask(*operation)
            case Extend():
                return self._extend(*operation)
            case End():
                return self._end(*operation)
            case Peek():
                return self._peek(*operation)
            case Move():
                return self._move(*operation)
            case Return():
                return self._return(*operation)
            case Rerank():
                return self._rerank(*operation)
            case Register():
                return self._register(*operation)
            case Configure():
                return self._configure(*operation)

    # Operations

    def _ask(
        self,
        id: str,
        intent: Intent,
        order: int,
        rank: int,
        proof: int,
        why: str = "",
        doubtful: bool = False,
    ) -> Result:
        order = order or self.next_stamp()
        if order <= self.floor:
            return Gone(Reason.RESET)
        if intent in (Intent.JOIN, Intent.CLAIM):
            self.stamp = max(self.stamp, order)
        placed = self._has_place(id)
        if not placed and (lease := self._lease(id)) is not None:
            if intent not in (Intent.LOOK, Intent.JOIN):
                lease = self._renew(id, lease, self.now if intent == Intent.ACT else 0, 0, came_back=1)
            return self._pass(id, order, lease, fresh=0)

        first = self.lapsed.score(id)
        if first is not None and first + self.limits.max_stay <= self.now:
            self._end_stay(id)
            placed, first = False, None
        unknown = not placed and first is None
        if unknown and (gone := self._why_ended(id)):
            return gone
        if unknown and intent in (Intent.POLL, Intent.ACT):
            self.notice_loss(order)

        vouched = intent == Intent.VOUCH
        if (
            first is None
            and proof > self.time
            and (vouched or order < self.lost_to)
            and intent != Intent.LOOK
        ):
            return self._restore_holder(id, order, proof, vouched)
        if unknown and intent == Intent.JOIN:
            if not self._make_room():
                return Full()
            self.totals["joined"] += 1
        elif unknown and intent == Intent.CLAIM and order > self.forgotten:  # or it may have ended
            self.totals["joined"] += 1
        elif unknown and not vouched and not self.may_be_lost(order):
            return Gone(Reason.EXPIRED)
        return self._take_turn(id, intent, order, rank or order, first, placed, why, doubtful)

    def _register(self, newcomers: Sequence[Newcomer]) -> Result:
        """Give places to newcomers who have their tickets already, even if that overfills the line."""
        new = [it for it in newcomers if it.order > self.floor and not self._knows(it.id)]
        self._make_way(len(new))
        for id, order, rank, position, ttl, why, doubtful in new:
            self.stamp = max(self.stamp, order)
            self.note(Kind.JOINED, id, rank or order, position, order, why)
            self.unproven.add(id, unproven_score(self._keep_place(id, ttl), doubtful))
            self.present.add(id, rank or order)
        self.totals["joined"] += len(new)
        return Registered(len(new))

    def _extend(self, id: str, age: int, hold: int, reserves: bool = False) -> Result:
        lease = self.leases.score(id)  # a pass that was lapsed is not here, so a late report revives nothing
        if lease is not None and self.now - age < lease_end(lease):
            lease = self._renew(id, lease, self.now - age, hold, came_back=not hold)
        lease = self._unless_over(id, lease)
        if reserves:
            self._reserve(id, self.now - age + hold, has_pass=lease is not None)
        return Gone(Reason.EXPIRED) if lease is None else self._pass(id, 0, lease, fresh=0)

    def _return(self, id: str) -> Result:
        lease = self._lease(id)
        if lease is not None and lease_end(lease) > self.now + self.limits.idle_longest:
            finish_by = min(lease_end(lease), self.now + min(AFTER_HOLD, self.limits.max_stay))
            self.admitted[id] = max(self.admitted[id], finish_by - self.limits.max_stay)
            self.leases.add(id, lease_score(self.now + self._idle_timeout(), 1))
        return self._extend(id, 0, 0)

    def _end(self, id: str, reason: Reason, units: int) -> Result:
        sold = units > 0 and self.limits.supply < FOREVER and self._sell(id, units)
        if units != NO_SALE:
            self.reserved.remove(id)
        if (lease := self._lease(id)) is not None:
            counts = reason == Reason.COMPLETED or (reason == Reason.LEFT and ticket_came_back(lease) == 1)
            self._free(id, counts, handed_back=True)
        elif self.lapsed.score(id) is None:
            if sold:  # this buyer, too, may see a receipt
                self.note(Kind.SOLD, id, number=units)
                if self._has_place(id):
                    self.note(Kind.COMPLETED, id)
                self.ended.remove(ending(Reason.EXPIRED, id))
                self._finish(id, Reason.COMPLETED)
            if not self._has_place(id):
                return self._why_ended(id) or Gone(Reason.EXPIRED)
            if reason == Reason.COMPLETED:  # it lets the visitor see a receipt, which a waiter must not gain
                return Wait(0, 0, 0)
            self.totals["gave_up"] += self.present.score(id) is not None
        if reason == Reason.COMPLETED:
            self.totals["completed"] += 1
            self._journeys.append(self.now - (self.lapsed.score(id) or self.now) + self._unspent_wait(id))
            self.totals["journey_time"] += self._journeys[-1]
        bought = sold or (units > 0 and self.limits.supply == FOREVER)
        self.note(_ENDINGS.get(reason, Kind.EXPIRED), id, number=units if bought else 0)
        self._finish(id, reason)
        return Gone(reason)

    def _peek(self, id: str, rank: int, skip: int) -> Result:
        ahead, where = self.present.rank(id), Where.NOWHERE
        if ahead is not None:
            where = Where.PRESENT
        elif self._lease(id) is not None:
            where = Where.HOLDING
        elif self.lapsed.score(id) is not None:
            where = Where.LAPSED
        elif self._has_place(id):
            where = Where.AWAY
        before = self.present.count(rank)
        skipped = self.present.range(before + skip - 1, before + skip) if skip else []
        return Location(where, before if ahead is None else ahead, skipped[0][0] if skipped else 0)

    def _move(self, id: str, to: str, order: int, rank: int, why: str) -> Result:
        if (lease := self._lease(id)) is not None:
            self.leases.remove(id)
            self.leases.add(to, lease)
            self.admitted[to] = self.admitted.pop(id)
            self._pass_keeps_unit(id, False)
        elif (first := self.lapsed.score(id)) is not None:
            self.lapsed.add(to, first - self._unspent_wait(id))
        elif not self._has_place(id):
            return self._ask(to, Intent.POLL, order, rank, 0)  # it may have been moved already
        self.note(Kind.HANDED_ON, id, detail=to)
        self.note(Kind.TOOK_OVER, to, number=int(lease is not None), detail=id)
        self._finish(id, Reason.LEFT)
        return self._ask(to, Intent.VOUCH, order, rank, 0, why)

    def _rerank(self, id: str, rank: int) -> Result:
        if self.present.score(id) is not None:
            self.present.add(id, rank)
            self.note(Kind.MOVED, id, rank)
        return self._peek(id, rank, 0)

    def _configure(self, document: str, revision: int, reset: bool, changes: Sequence[str]) -> Result:
        self.document, self.revision = document, revision
        for change in changes:
            self.note(Kind.CHANGED, detail=change)
        if reset:
            self.note(Kind.RESET)
            for part in (
                self.places,
                self.present,
                self.asleep,
                self.unproven,
                self.reserved,
                self.leases,
                self.admitted,
                self.lapsed,
                self.ended,
            ):
                part.clear()
            self.totals.clear()
            self.floor = self.next_stamp()
            self.spent = self.completion = self.judged = self.quiet_until = 0
        return Gone(Reason.RESET)

    # The line

    def _take_turn(
        self,
        id: str,
        intent: Intent,
        order: int,
        rank: int,
        first: int | None,
        placed: bool,
        why: str = "",
        doubtful: bool = False,
    ) -> Result:
        """Admit a live ticket, or keep its place. `first` is its first admission, if it lapsed."""
        if first is not None:
            first -= self._unspent_wait(id)
            rank = FRONT + first
        ahead = self.present.rank(id)
        was_present = ahead is not None
        if ahead is None:
            ahead = self.present.count(rank)
        if intent == Intent.LOOK:
            return Wait(order, ahead + 1, ticket_ttl(self.limits, ahead + 1, order))
        if placed and intent != Intent.JOIN:
            self.unproven.remove(id)
        if placed and not was_present:
            slept = self.asleep.remove(id)
            self.totals["gave_up"] -= not slept
            self.note(Kind.BACK, id, rank, ahead + 1, order, "asleep" if slept else "")
        elif self.noting and not placed:
            joins = intent == Intent.JOIN or (intent == Intent.CLAIM and rank == order)  # no `why` is due
            new = Kind.JOINED if joins else Kind.RESTORED
            self.note(new if first is None else Kind.RETURNED, id, rank, ahead + 1, order, why)

        if ahead < (openings := self._openings(regaining=None if first is None else id)):
            self.note(Kind.ADMITTED if first is None else Kind.REGAINED, id, rank, ahead + 1, openings)
            self.spent += TOKEN if self.limits.refill else 0
            self.unfilled, self.filled_at = max(0, self.unfilled - 1), self.now
            if first is None:
                self.totals["admitted"] += 1
                self.totals["wait_time"] += max(0, self.time - order // 1000)
            return self._seat(id, order, first or self.now, came_back=intent != Intent.JOIN)

        # If all who keep a slot from a newcomer may be passed over soon, the newcomer must be back by then.
        hurried = (
            intent == Intent.JOIN
            and self._free_for() >= self.limits.poll_shortest
            and ahead < openings + len(self.unproven)
        )
        ttl = ticket_ttl(self.limits, 1 if hurried else ahead + 1, order)
        away_at = self._keep_place(id, ttl)
        if intent == Intent.JOIN and not placed:
            self.unproven.add(id, unproven_score(away_at, doubtful))
        if not was_present:
            self.present.add(id, rank)
        if first is not None:  # their stay stands still while they wait, so it is moved on by this wait
            self.lapsed.add(id, first + away_at - self.now)
        return Wait(order, ahead + 1, ttl)

    def _unspent_wait(self, id: str) -> int:
        """The part of a lapsed holder's wait that their stay was moved on by, and that has yet to pass."""
        return max(0, place_away_at(self.places.score(id) or 0) - self.now)

    def _keep_place(self, id: str, ttl: int) -> int:
        """Keep a place for one who was just told this TTL. Returns when they turn away."""
        away_at = self.now + ttl + OVERDUE
        self.places.add(id, place_score(away_at, min(ttl, self.limits.poll_longest)))
        return away_at

    def _admitting(self, regaining: bool = False) -> bool:
        # The pause after a loss of data protects the order, which does not matter while all are let in.
        rebuilding = self.now < self.quiet_until and self.limits.capacity < UNLIMITED
        return (regaining or self.time >= self.limits.opens_at) and not rebuilding

    def _openings(self, regaining: str | None = None) -> int:
        """How many may be admitted now. `regaining` is the id of a lapsed holder who asks."""
        if not self._admitting(regaining is not None):
            return 0
        free = self.limits.capacity - len(self.leases)
        if free > 0 and self.limits.supply < FOREVER:
            # Several slots that are free at once fill in any order. So half of the spare units are kept for
            # those who return, and the last few go in strict order.
            spare = self._spare_units(regaining)
            free = min(free, spare, max(1, (spare - LAST_FEW) // 2))
        return min(free, (self.limits.bucket - self.spent) // TOKEN) if self.limits.refill else free

    def _has_place(self, id: str) -> bool:
        place = self.places.score(id)
        if place is None:
            return self.due_at <= (self.asleep.score(id) or -1)
        away_at = place_away_at(place)
        last_poll = away_at - OVERDUE - place_ttl(place)
        if self.due_at < away_at or self.due_at <= last_poll + self.limits.retention:
            return True
        self.note(Kind.EXPIRED, id, detail="place")
        self._drop_place(id)
        return False

    def _knows(self, id: str) -> bool:
        live = (self.places, self.asleep, self.leases, self.lapsed)
        return any(part.score(id) is not None for part in live) or self._why_ended(id) is not None

    def _drop_place(self, id: str) -> None:
        if self.places.remove(id):
            self.present.remove(id)
        self.asleep.remove(id)
        self.unproven.remove(id)

    def _expire_first(self, places: ZSet, count: int, why: str) -> None:
        for _, id in places.range(0, count):
            places.remove(id)
            self.note(Kind.EXPIRED, id, detail=why)

    def _make_room(self) -> bool:
        """Make room for a newcomer, or return False if the line is full."""
        if len(self.present) < self._openings():
            return True
        if len(self.present) >= self.limits.max_waiting:
            return False
        self._make_way(1)
        return len(self.unproven) < self.limits.max_waiting

    def _make_way(self, newcomers: int) -> None:
        """Drop the longest away from a full line, each for somebody who is no less proven than they."""
        excess = len(self.places) + len(self.asleep) - self.limits.max_waiting
        if excess + newcomers <= 0:
            return
        away, proven_excess = len(self.places) - len(self.present), excess - len(self.unproven)
        overdue = self.unproven.count(unproven_score(self.due_at, True))
        for part, due in ((self.places, min(away, proven_excess)), (self.unproven, overdue)):
            for _, id in part.range(0, min(due, newcomers, excess + newcomers)):
                self.note(Kind.EXPIRED, id, detail="displaced")
                self._drop_place(id)

    # Units

    def _sell(self, id: str, units: int) -> bool:
        """Count a sale, or return False if it is counted already."""
        completed = self.ended.score(ending(Reason.COMPLETED, id))
        if self.sales.score(id) is not None or (completed is not None and completed < self.listed_from):
            return False
        self.last_sale += 1
        self.sales.add(id, sale_score(self.last_sale, units))
        self.listed += units
        if self.last_sale > SALES_KEPT:
            oldest = sale_units(self.sales.range(0, 1)[0][0])
            self.sales.drop_first(1)
            self.listed, self.unlisted = self.listed - oldest, self.unlisted + oldest
        self.taken = max(self.taken, self.listed + self.unlisted)
        return True

    def _spare_units(self, regaining: str | None) -> int:
        """Count the units not kept for a holder, a reservation, or a sleeper whose poll is not overdue."""
        reserved = len(self.reserved) - self.reserved.count(self.now)
        if regaining is not None and (self.reserved.score(regaining) or 0) > self.now:
            reserved -= 1  # their own
        sleepers = len(self.asleep) - self.asleep.count(self.due_at + self._kept_asleep())
        return self.limits.supply - self.taken - len(self.leases) - reserved - sleepers

    def _reserve(self, id: str, until: int, has_pass: bool) -> None:
        if self.limits.supply < FOREVER and self.sales.score(id) is None:
            until = max(until, abs(self.reserved.score(id) or 0))
            self.reserved.add(id, -until if has_pass else until)

    def _pass_keeps_unit(self, id: str, does: bool) -> None:
        if (until := self.reserved.score(id)) is not None:
            self.reserved.add(id, -abs(until) if does else abs(until))

    # Passes

    def _seat(self, id: str, order: int, first: int, came_back: bool) -> Pass:
        self._drop_place(id)
        self.lapsed.remove(id)
        self._pass_keeps_unit(id, True)
        self.admitted[id] = first
        lease = lease_score(self.now + self._idle_timeout(came_back), came_back)
        self.leases.add(id, lease)
        return self._pass(id, order, lease, fresh=1)

    def _restore_holder(self, id: str, order: int, proof: int, vouched: bool) -> Result:
        """Believe a proof of admission. Whoever was really inside shows it within one longest poll."""
        first = self.now - max(0, self.limits.max_stay - (proof - self.time))
        if vouched or self.now < self.lost_at + self.limits.poll_longest:
            self.note(Kind.SEATED, id, number=order)
            return self._seat(id, order, first, came_back=True)
        self._drop_place(id)
        self.lapsed.add(id, first)
        return self._take_turn(id, Intent.POLL, order, order, first, placed=False)

    def _pass(self, id: str, order: int, lease: int, fresh: int) -> Pass:
        return Pass(
            order, lease_end(lease) - self.now, self.admitted[id] + self.limits.max_stay - self.now, fresh
        )

    def _idle_timeout(self, came_back: int = 1) -> int:
        shortest, timeout = self.limits.idle_shortest, self.limits.idle_longest
        if self.totals["completed"]:
            timeout = shortest + (timeout - shortest) * self.completion // MILLION
        return timeout if came_back else min(timeout, self.limits.idle_unproven)

    def _lease(self, id: str) -> int | None:
        return self._unless_over(id, self.leases.score(id))

    def _unless_over(self, id: str, lease: int | None) -> int | None:
        """Return the lease, or lapse the pass if the lease has run out."""
        if lease is not None and lease_end(lease) <= self.now:
            self._lapse(id, lease)
            return None
        return lease

    def _renew(self, id: str, lease: int, active_at: int, hold: int, came_back: int) -> int:
        ends, first = max(lease_end(lease), active_at + hold), self.admitted[id]
        came_back = max(ticket_came_back(lease), came_back)
        if active_at <= first + self.limits.max_stay:
            ends = max(ends, active_at + self._idle_timeout(came_back))
        if came_back > ticket_came_back(lease):  # its admission now earns the whole timeout
            ends = max(ends, first + self._idle_timeout())
        renewed = lease_score(ends, came_back)
        if renewed != lease:
            self.leases.add(id, renewed)
        return renewed

    def _lapse(self, id: str, lease: int) -> None:
        self.totals["lapsed"] += 1
        if lease_end(lease) > self.admitted[id] + self.limits.max_stay:
            self.totals["cut_off"] += 1
            self._cut_off += 1
        self._just_lapsed.append(id)
        self.note(Kind.LAPSED, id)
        # A client without cookies, such as a link preview, must not shorten the idle timeout of others.
        self._free(id, counts=ticket_came_back(lease) == 1, handed_back=False)

    def _free(self, id: str, counts: bool, handed_back: bool) -> None:
        """Take the slot from a holder, who is lapsed until `_finish` says otherwise."""
        self.leases.remove(id)
        self.lapsed.add(id, self.admitted.pop(id))
        self._pass_keeps_unit(id, False)
        self.totals["ended"] += 1
        if counts:
            self.judged = min(self.judged + 1, RECENT)
            self.completion += (handed_back * MILLION - self.completion) // self.judged

    def _finish(self, id: str, reason: Reason) -> None:
        self._drop_place(id)
        self.lapsed.remove(id)
        self.ended.add(ending(reason, id), self.next_stamp())

    def _end_stay(self, id: str) -> None:
        self.note(Kind.EXPIRED, id, detail="stay")
        self._finish(id, Reason.EXPIRED)

    def _why_ended(self, id: str) -> Gone | None:
        for reason in (Reason.EXPIRED, Reason.COMPLETED, Reason.LEFT, Reason.REMOVED):
            if (stamp := self.ended.score(ending(reason, id))) is not None:
                return Gone(reason, max(0, self.time - stamp // 1000))
        return None

    # Time passing

    def _measure(self, elapsed: int) -> None:
        self.spent = max(0, self.spent - elapsed * self.limits.refill)
        elapsed = min(
            elapsed, max(self.limits.idle_longest, self.limits.poll_longest)
        )  # all had gone by then
        wanted = min(self.limits.capacity, len(self.leases) + len(self.present)) if self._admitting() else 0
        self.totals["slot_time"] += elapsed * max(len(self.leases), wanted)
        self.totals["line_time"] += elapsed * len(self.present)

    def _bounded(self, due: int, bound: int) -> int:
        self._more |= due > bound
        return max(0, min(due, bound))

    def _sweep_passes(self) -> None:
        bound = self._bound // 4  # each of these takes several writes
        for lease, id in self.leases.range(
            0, self._bounded(self.leases.count(lease_score(self.now, 1)), bound)
        ):
            self._lapse(id, lease)
        over = self.lapsed.count(self.now - self.limits.max_stay)
        for _, id in self.lapsed.range(0, self._bounded(over, bound)):
            self._end_stay(id)
        seated = self.reserved.count(0)
        for _, id in self.reserved.range(
            seated, seated + self._bounded(self.reserved.count(self.now) - seated, bound)
        ):
            self.reserved.remove(id)
        old = max(self.ended.count(self.time * 1000 - ENDED_FOR), len(self.ended) - ENDED_MOST)
        if old := self._bounded(old, self._bound):
            self.forgotten = self.ended.range(old - 1, old)[0][0]
            self.ended.drop_first(old)

    def _away_before(self, time: int) -> int:
        return self.places.count(place_score(time, 0) - 1)

    def _overdue(self) -> int:
        return self._away_before(self.due_at + 1)

    def _sweep_places(self) -> None:
        self.places.tidy()
        self.present.tidy()
        self.unproven.tidy()
        total, overdue, before = len(self.places), self._overdue(), len(self.present)
        away = total - before
        if overdue - away > self._bound >= total - overdue:
            # Nearly all went at once. It is quicker to keep the few than to remove the many.
            few = [(id, self.present.score(id) or 0) for _, id in self.places.range(overdue, total)]
            if self.noting:
                self._note_all_away(away, overdue, few)
            self.present.clear()
            for id, rank in few:
                self.present.add(id, rank)
        else:
            for _, id in self.places.range(away, away + self._bounded(overdue - away, self._bound)):
                self.present.remove(id)
                self.note(Kind.AWAY, id)
        self.totals["gave_up"] += before - len(self.present)

        # No TTL is under a second, so these places have expired whatever their TTL was.
        expiry = self.due_at - self.limits.retention + OVERDUE + 1000
        due = self._bounded(min(self._away_before(expiry), total - len(self.present)), self._bound)
        self._expire_first(self.places, due, "place")
        gone = self.unproven.count(unproven_score(min(expiry - 1, self.due_at), True))
        self.unproven.drop_first(self._bounded(gone, self._bound))

    def _note_all_away(self, start: int, stop: int, few: list[tuple[str, int]]) -> None:
        if stop - start <= LISTED * self._bound:
            for _, id in self.places.range(start, stop):
                self.note(Kind.AWAY, id)
        else:
            self.note(Kind.ALL_AWAY, number=stop - start)
            for id, rank in few:
                self.note(Kind.STAYED, id, rank)

    def _pass_over_sleepers(self) -> None:
        """Once a second, stop free slots waiting for far-off polls. The sleepers keep their order."""
        self._expire_first(
            self.asleep, self._bounded(self.asleep.count(self.due_at - 1), self._bound), "place"
        )
        if self.now < self.woken_at + 1000 or not self.present or (openings := self._openings()) <= 0:
            return
        self.woken_at, near = self.now, self.limits.poll_longest + OVERDUE
        for _, id in self.present.range(0, min(openings, self._bound)):
            away_at = place_away_at(self.places.score(id) or 0)
            if abs(away_at - self.now) > near and away_at > self.due_at:
                self._pass_over(id)

    def _pass_over_unproven(self) -> None:
        """Stop a free slot waiting for tickets that may never come back, since new ones can follow for ever.

        It waits for a doubtful one as long as for a closed tab, and for any other until nobody at all has
        got in for twice that long: a real crowd, even a sleeping one, soon sends somebody.
        """
        free_for, patience = self._free_for(), self.limits.poll_shortest + OVERDUE
        if free_for < patience or not self.unproven:
            return
        stalled = min(free_for, self.now - self.filled_at) >= 2 * patience
        front, passed, slots = self.present.range(0, self._bound // 2), 0, self._openings()
        for _, id in front:
            if slots <= 0:
                return
            unproven = self.unproven.score(id)
            if unproven is not None and (is_doubtful(unproven) or stalled):
                self._pass_over(id)
                passed += 1
            else:
                slots -= 1
        self._more |= passed > 0 and len(front) == self._bound // 2

    def _pass_over(self, id: str) -> None:
        away_at = place_away_at(self.places.score(id) or 0)
        self.note(Kind.ASLEEP, id)
        self.places.remove(id)
        self.present.remove(id)
        self.asleep.add(id, max(away_at, self.now) + self._kept_asleep())

    def _kept_asleep(self) -> int:
        """For how long a sleeper's place outlasts their overdue poll."""
        return max(0, self.limits.retention - self.limits.poll_longest - OVERDUE)

    def _watch_free_slots(self) -> None:
        """Time the free slots that the line would keep from a newcomer, until all of them are filled."""
        openings = self._openings()
        if not 0 < openings <= len(self.present):
            self.unfilled = 0
        elif not self.unfilled:
            self.free_since, self.unfilled = self.now, openings

    def _free_for(self) -> int:
        return self.now - self.free_since if self.unfilled else 0

    def _reply(self, call: Call, results: list[Result] | None) -> Reply:
        self.store_trail()
        away, regained, heard = self._overdue(), self.present.count(0), self.ended.count(call.memory.stamp)
        head = self.present.range(regained, regained + 1)
        ended = self.ended.range(heard, heard + FEED) if call.memory.stamp else []
        sales, heard_of = self._news_of_sales(call)
        snapshot = Snapshot(
            epoch=self.epoch,
            stamp=self.stamp,
            floor=self.floor,
            revision=self.revision,
            time=self.time,
            now=self.now,
            active=len(self.leases),
            waiting=len(self.places) - away,
            away=away + len(self.asleep),
            head=head[0][0] if head else self.stamp + 1,
            idle_timeout=self._idle_timeout(),
            completion=self.completion if self.totals["completed"] else -1,
            more=int(self._more),
            born=self.born_stamp,
            taken=self.taken,
            quiet_until=self.quiet_until,
            unlisted=self.unlisted,
            sales=heard_of,
        )
        return Reply(
            snapshot,
            Totals(**self.totals),
            results,
            self.document if results is None else "",
            [read_ending(member) for _, member in ended],
            self._just_lapsed,
            self.noted if call.listening else (),
            self._journeys,
            self._cut_off,
            sales,
        )

    def _news_of_sales(self, call: Call) -> tuple[list[tuple[str, int]], int]:
        """Return the next sales that a worker has not heard of, and the number of the last."""
        heard = call.memory.sales if call.memory.epoch == self.epoch else 0
        if heard >= self.last_sale or not call.serving:
            return [], heard
        dropped = self.last_sale - len(self.sales)
        start = max(0, heard - dropped)
        news = [(id, sale_units(sale)) for sale, id in self.sales.range(start, start + FEED)]
        self._more |= start + FEED < len(self.sales)
        return news, dropped + start + len(news)
