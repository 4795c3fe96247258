"""One visitor's story, in sentences that support can send on. It counts other visitors, and names none."""

from collections import Counter
from typing import NamedTuple

from waitroom_mw.display.wording import counted, duration, moment
from waitroom_mw.feature import reference_of
from waitroom_mw.journal.audit import UNCHECKED, UNEXPLAINED, reason_of
from waitroom_mw.journal.entries import ARRIVALS, Entry, Extent, Kind, Reader
from waitroom_mw.journal.replay import Replay
from waitroom_mw.room.kept import KeptPlaces

MOST_STEPS = 30
MOST_TICKETS = 10
_ADMISSIONS = (Kind.ADMITTED, Kind.SEATED)
_ENDINGS = (Kind.COMPLETED, Kind.LEFT, Kind.REMOVED, Kind.EXPIRED)
_STEPS: dict[int, str] = {
    Kind.JOINED: "you joined the line at position {position:,}",
    Kind.BACK: "you were back, at position {position:,}",
    Kind.RETURNED: "you came back, and went to the front of the line",
    Kind.RESTORED: "you took up your place again, at position {position:,}",
    Kind.AWAY: "we stopped hearing from your browser, and kept your place",
    Kind.ASLEEP: "your turn came while your page was asleep, and we kept your place",
    Kind.ADMITTED: "you were let in",
    Kind.REGAINED: "you were let in again",
    Kind.SEATED: "we recorded that you were already inside",
    Kind.LAPSED: "your slot was freed, because your page had gone silent or your time was up",
    Kind.COMPLETED: "you completed your visit",
    Kind.SOLD: "we recorded your purchase",
    Kind.LEFT: "you left",
    Kind.REMOVED: "our staff ended your visit",
    Kind.EXPIRED: "your place expired, because you had been away for too long",
    Kind.TOOK_OVER: "your visit went on under a new reference",
    Kind.MOVED: "our staff moved you to the front of the line",
}
_EXPIRIES = {
    "stay": "your visit ended, because its time was up",
    "displaced": "your place went to a newcomer, because the line was full and you were away",
}
_OWN_PRIORITIES = {
    "invitation": ", with an invitation",
    "membership": ", as a member",
    "draw": ". That was before the opening, so your place was drawn by lot",
}
_BECAUSE = {
    "invitation": "had an invitation",
    "membership": "had priority as a member",
    "draw": "got an earlier place in the draw among those who came before the opening",
    "moved": "had been moved to the front by our staff",
    "feature": "had priority under another rule of this sale",
    "several_slots": "got in a moment sooner when several slots were free at once, one of them for you",
    "away": "got in while you were away, or your page was asleep",
    "outage": "got in during or just after a technical fault on our side",
    UNCHECKED: "got in for a reason that is missing from our records",
    UNEXPLAINED: "got in for a reason that our records do not explain",
}


class _Step(NamedTuple):
    at: int
    text: str


async def tell(journal: Reader, name: str, key: str = "", kept: KeptPlaces | None = None) -> list[str]:
    """Return the story of the visit with this id or reference, or nothing if the journal has none."""
    entries = await _entries(journal, name)
    if not entries or key not in ("", entries[0].key):
        return []
    extent = await journal.extent()
    is_kept = bool(kept and await kept.of(entries[-1].visit))
    entries = _without_undone_expiries(entries, is_kept)
    sale = next((it for it in entries if it.kind in (Kind.COMPLETED, Kind.SOLD) and it.number), None)
    steps = [_step(it) for it in entries if it.kind in _STEPS and (it.kind != Kind.SOLD or it is sale)]
    if (skipped := len(steps) - MOST_STEPS) > 1:
        gap = _Step(steps[MOST_STEPS // 2].at, f"{skipped:,} more steps of this kind followed.")
        steps[MOST_STEPS // 2 : -MOST_STEPS // 2] = [gap]
    opening = f"This is our record of visit {reference_of(entries[-1].visit)}."
    in_line = [it for it in entries if it.kind != Kind.SOLD]
    sell_outs, summary = await _wait(journal, extent, in_line) if in_line else ([], [])
    told = [it.text for it in sorted([*steps, *sell_outs], key=lambda it: it.at)]
    if is_kept and entries[-1].kind not in (*_ENDINGS, *_ADMISSIONS):
        told.append("We are keeping your place, because you asked for a reminder.")
    return [opening, *told, *summary]


async def _entries(journal: Reader, name: str) -> list[Entry]:
    """One person's visit may have had several tickets, as when they changed devices."""
    entries = await journal.visit(name)
    for _ in range(MOST_TICKETS):
        if (
            entries
            and entries[0].kind == Kind.TOOK_OVER
            and (earlier := await journal.visit(entries[0].detail))
        ):
            entries = earlier + entries
        elif entries and entries[-1].kind == Kind.HANDED_ON:
            entries += await journal.visit(entries[-1].detail)
    return entries


def _without_undone_expiries(entries: list[Entry], is_kept: bool) -> list[Entry]:
    """The line lets go of a place that a reminder keeps, but for the visitor it has not expired."""
    goes_on = [it.kind == Kind.RESTORED for it in entries[1:]] + [is_kept]
    pairs = zip(entries, goes_on, strict=True)
    return [it for it, undone in pairs if not (undone and it.kind == Kind.EXPIRED)] or entries


def _step(entry: Entry) -> _Step:
    text = _STEPS[entry.kind].format(position=entry.position)
    if entry.kind == Kind.JOINED:
        text += _OWN_PRIORITIES.get(entry.detail, "")
    elif entry.kind == Kind.EXPIRED:
        text = _EXPIRIES.get(entry.detail, text)
    elif entry.kind in (Kind.COMPLETED, Kind.SOLD) and entry.number > 1:
        text += f", with {entry.number:,} units"
    return _Step(entry.at, f"At {moment(entry.at / 1000)} {text}.")


async def _wait(journal: Reader, extent: Extent, entries: list[Entry]) -> tuple[list[_Step], list[str]]:
    """Return the sell-outs during the wait, and sentences on its length and on who got in ahead."""
    order = next((entry.number for entry in entries if entry.kind in ARRIVALS), 0)
    if not order:
        return [], ["Our records of your arrival are gone, so we cannot say who got in ahead of you."]
    joined = min(order // 1000, entries[0].at)
    admission = next((entry for entry in entries if entry.kind in _ADMISSIONS), None)
    last = admission or (entries[-1] if entries[-1].kind in _ENDINGS else None)
    replay = Replay(extent.entries, entries[0].key)
    watch = _Watch(replay, order, entries)
    if not (admission and admission.at <= joined and admission.position == 1):  # or there was no wait
        pages = journal.pages(joined, extent.last_page)
        await replay.run(pages, lambda: last is not None and replay.end > last.at)

    said = [f"You waited {duration(max(0, admission.at - joined) / 1000)}."] if admission else []
    sell_outs = [
        _Step(it.at, f"At {moment(it.at / 1000)}, before your turn, everything was sold out.")
        for it in replay.sell_outs.of_line.get(entries[0].key, ())
        if (last is None or it.at <= last.at) and (it.until is None or it.until > entries[0].at)
    ]
    me = replay.visits.ids.find(entries[-1].visit)
    if me and replay.visits.outcome(me) == "reset":
        said.append("The line was then reset, which ended every visit.")
    later = counted(watch.reasons.total(), "visitor", "visitors", "Nobody")
    said.append(f"{later} who came after you got in ahead of you.")
    said += [f"{count:,} {_BECAUSE[reason]}." for reason, count in watch.reasons.most_common()]
    if replay.counts["gaps"] or entries[0].kind != Kind.JOINED or joined <= extent.dropped_until:
        said.append("Our records of that time are incomplete, so there may have been others.")
    return sell_outs, said


class _Watch:
    """Counts the later visitors who are admitted while one visitor waits, by why they passed that one."""

    def __init__(self, replay: Replay, order: int, entries: list[Entry]) -> None:
        self.reasons = Counter[str]()
        self._visits, self._order = replay.visits, order
        self._latest_first = [*dict.fromkeys(entry.visit for entry in reversed(entries))]
        self._over_at = entries[-1].at if entries[-1].kind in _ENDINGS else None
        replay.witness = self._see

    def _see(self, other: int, verdict: str) -> None:
        visits = self._visits
        if visits.order[other] <= self._order:
            return
        me = next(filter(None, map(visits.ids.find, self._latest_first)), 0)
        crowd = visits.crowds[visits.crowd[other]]
        if not me:  # the line did not know of this visitor yet
            reason = "outage"
        elif (
            visits.admitted_at[me] or visits.ended_at[me] == self._over_at or visits.crowd[me] != crowd.number
        ):
            return
        elif verdict == UNEXPLAINED or not visits.is_present(other):
            reason = verdict if verdict == UNEXPLAINED else "outage"
        elif not visits.is_present(me):
            missing = visits.era[me] != crowd.era and self._order < crowd.lost_until
            reason = "outage" if missing else "away"
        elif visits.rank[other] > visits.rank[me]:
            reason = "several_slots"
        else:  # one of the two ranks is not an order
            reason = reason_of(visits.words[visits.priority[other] or visits.priority[me]])
        self.reasons[reason] += 1
