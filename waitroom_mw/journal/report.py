"""The report on a sale: its totals as JSON, and a page with charts."""

import asyncio
import functools
import json
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

import anyio
import jinja2

from waitroom_mw.display import typed
from waitroom_mw.display.assets import INLINE_CHART_STYLE
from waitroom_mw.display.charts import chart
from waitroom_mw.display.templating import environment
from waitroom_mw.display.wording import counted, duration, moment
from waitroom_mw.errors import ConfigError
from waitroom_mw.feature import LineId, reference_of
from waitroom_mw.journal.audit import IN_ORDER, REASONS, UNCHECKED, UNEXPLAINED, Entered
from waitroom_mw.journal.entries import Entry, Extent, Kind
from waitroom_mw.journal.replay import SLICE, Headcount, Log, Replay
from waitroom_mw.journal.storage import journal_of
from waitroom_mw.room import Line, Room
from waitroom_mw.room.measuring.histogram import Histogram
from waitroom_mw.room.stock import doubt

OUTCOMES = {
    "completed": "Completed",
    "left": "Left",
    "expired": "Gave up waiting",
    "sold_out": "Went when it was sold out",
    "timed_out": "Timed out inside",
    "removed": "Ended by an operator",
    "reset": "Ended by a reset",
    "waiting": "Still waiting",
    "away": "Away, with a place",
    "inside": "Still inside",
    "lapsed": "Lapsed, and may return",
}
STEPS = {"turned_away": "Requests turned away", "joined": "Joined", "admitted": "Admitted", **OUTCOMES}
PERCENTILES = {
    "p50": "Median",
    "p75": "75% within",
    "p90": "90% within",
    "p99": "99% within",
    "p100": "Longest",
}


async def extent_of(line: Line) -> Extent:
    """Return how much the journal holds. Raise ConfigError if it has never held anything."""
    if not (extent := await journal_of(line).extent()).last_page:
        raise ConfigError(
            f"nothing is recorded for {line.id.room!r}: has anyone come since it has a Journal?"
        )
    return extent


async def replayed(line: Line, extent: Extent) -> Replay:
    replay = Replay(extent.entries, line.id.key)
    await replay.run(journal_of(line).pages(last_page=extent.last_page))
    async for place in line.kept_places.all():
        replay.keep(place.id)
    return replay


async def as_json(room: Room, line: Line) -> AsyncIterator[str]:
    yield json.dumps((await _report(room, line))[0]) + "\n"


async def as_html(room: Room, line: Line) -> AsyncIterator[str]:
    yield await anyio.to_thread.run_sync(_page, *await _report(room, line))


async def _report(room: Room, line: Line) -> tuple[dict[str, Any], list[Headcount]]:
    extent = await extent_of(line)
    replay = await replayed(line, extent)
    counts, verdicts, outcomes = replay.counts, replay.audit.verdicts, Counter[str]()
    everyone = range(1, replay.visits.count + 1)
    for start in range(0, len(everyone), SLICE):
        outcomes.update(map(replay.outcome, everyone[start : start + SLICE]))
        await asyncio.sleep(0)
    last_units = await _check_last_units(room, replay)
    dropped = (await extent_of(line)).dropped  # with any that went while we read

    in_doubt = (await line.status()).count_in_doubt

    def listed(log: Log) -> dict[str, Any]:
        latest = [
            {"at": it.at / 1000, "line": str(LineId(room.name, it.key)), "text": _described(it)}
            for it in sorted(log.latest, key=lambda it: it.at)
        ]
        return {"count": log.count, "latest": latest}

    report = {
        "room": line.name,
        "start": replay.start / 1000 or None,
        "end": replay.end / 1000 or None,
        "complete": not (dropped or counts["gaps"] or verdicts[UNCHECKED] or in_doubt),
        "count_in_doubt": in_doubt,
        "dropped": dropped,
        "gaps": counts["gaps"],
        "funnel": {name: counts[name] for name in ("joined", "admitted", "units", "lapses")}
        | {name: outcomes[name] for name in OUTCOMES}
        | {"turned_away": replay.turned_away.total()},
        "turned_away": dict(replay.turned_away),
        "sell_outs": [
            {"line": str(LineId(room.name, key)), "at": it.at / 1000, "until": it.until and it.until / 1000}
            for key, it in replay.sell_outs.in_order()
        ],
        "waits": _percentiles(replay.waits),
        "journeys": _percentiles(replay.journeys),
        "audit": {
            "admissions": verdicts.total(),
            **{name: verdicts[name] for name in (IN_ORDER, UNCHECKED, UNEXPLAINED)},
            "explained": {name: verdicts[name] for name in REASONS},
            **last_units,
            "findings": listed(replay.findings),
        },
        "changes": listed(replay.changes),
        "incidents": listed(replay.incidents),
    }
    return report | {"verdict": _verdict(report)}, replay.samples


async def _check_last_units(room: Room, replay: Replay) -> dict[str, int | None]:
    """Count the buyers of the last units who passed somebody. A count is None if nothing is sold out."""
    status, visits, overtaken, put_ahead = await room.status(), replay.visits, None, None
    for key in replay.audit.keys_with_purchases:
        if (await room[key].status() if key in status.lines else status).left == 0:
            put_ahead = (put_ahead or 0) + len(replay.audit.buyers_of_last_units(key, Entered.PUT_AHEAD))
            buyers = replay.audit.buyers_of_last_units(key, Entered.PAST_THE_PRESENT)
            overtaken = (overtaken or 0) + len(buyers)
            for it in buyers:
                replay.findings.add(Entry(visits.admitted_at[it], Kind.COMPLETED, visits.ids[it], key))
    return {"overtaken_for_last_units": overtaken, "put_ahead_for_last_units": put_ahead}


def _percentiles(tenths: Histogram) -> dict[str, float | None]:
    return {name: (tenths.percentile(int(name[1:])) or 0) / 10 if tenths else None for name in PERCENTILES}


def _verdict(report: dict[str, Any]) -> str:
    audit, said = report["audit"], [doubt.EXPLANATION] if report["count_in_doubt"] else []
    if report["dropped"] or report["gaps"] or audit[UNCHECKED]:
        causes = {
            f"{counted(report['dropped'], 'entry was', 'entries were')} dropped": report["dropped"],
            f"it has {counted(report['gaps'], 'gap', 'gaps')}": report["gaps"],
            f"{counted(audit[UNCHECKED], 'admission has', 'admissions have')} no arrival": audit[UNCHECKED],
        }
        said.append(f"The journal is incomplete: {', and '.join(it for it in causes if causes[it])}.")
    of_all = f"Of {counted(audit['admissions'], 'admission', 'admissions')} in the journal"
    said.append(f"{of_all}, {counted(audit[UNEXPLAINED], 'is', 'are', 'none is')} unexplained.")
    if (overtaken := audit["overtaken_for_last_units"]) is not None:
        if put_ahead := audit["put_ahead_for_last_units"]:
            who = counted(put_ahead, "buyer of the last units was", "buyers of the last units were")
            said.append(f"{who} put ahead by an invitation, a membership, an operator or another rule.")
        buyers = counted(overtaken, "buyer", "buyers", "Nobody else" if put_ahead else "Nobody")
        said.append(f"{buyers} overtook a present visitor for one of the last units.")
    return " ".join(said)


def _described(entry: Entry) -> str:
    match entry.kind:
        case Kind.CHANGED:
            what, before, after = json.loads(entry.detail)
            return f"{what}: {typed.show_setting(what, before)} → {typed.show_setting(what, after)}"
        case Kind.LOST:
            return "The store lost data, and the line was rebuilt from the tickets."
        case Kind.GAP:
            return "The journal missed something before this."
        case Kind.OUTAGE:
            return "A worker lost Redis." if entry.number else "A worker had Redis back."
        case Kind.INCIDENT:
            return f"The alert {entry.detail} {'opened' if entry.number else 'closed'}."
        case Kind.COMPLETED:
            return f"{reference_of(entry.visit)} overtook a present visitor for one of the last units."
    reference = reference_of(entry.visit)
    if entry.position <= entry.number:
        return f"{reference} was admitted before earlier visitors, by a rank that nothing accounts for."
    slots = counted(entry.number, "slot was", "slots were")
    return f"{reference} was admitted from position {entry.position:,} while {slots} free."


@functools.cache
def _template() -> jinja2.Template:
    jinja = environment("waitroom_mw.journal")
    jinja.globals |= {"steps": STEPS, "reasons": REASONS, "percentiles": PERCENTILES}
    jinja.filters |= {"count": "{:,}".format, "duration": duration, "moment": moment}
    return jinja.get_template("report.html")


def _page(report: dict[str, Any], samples: list[Headcount]) -> str:
    times, present, away, inside = ([sample[column] for sample in samples] for column in range(4))
    ends = (moment(report["start"]), moment(report["end"])) if samples else ("", "")
    charts = [
        chart("The line", times, {"present": present, "away": away}, ends),
        chart("Slots", times, {"held": inside}, ends),
    ]
    return _template().render(report=report, charts=charts, chart_css=INLINE_CHART_STYLE)
