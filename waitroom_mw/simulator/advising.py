"""A plan in words, laid out as a sheet."""

import dataclasses
import math
from collections.abc import Iterator

from waitroom_mw.display.wording import counted, duration
from waitroom_mw.queue.settings import Settings
from waitroom_mw.simulator import demand
from waitroom_mw.simulator.app import THINKING
from waitroom_mw.simulator.inputs import Inputs, Rows, percent
from waitroom_mw.simulator.model import SAMPLE
from waitroom_mw.simulator.planner import Goal, Plan, Point
from waitroom_mw.simulator.sheet import Bar, Sheet

NOTABLE = 0.01  # of the stays, cut off


def sheet(plan: Plan, goal: Goal, settings: Settings, inputs: Inputs) -> Sheet:
    answer = [*_answer(plan, goal, settings), *_warnings(plan, settings)]
    assumptions = _assumptions(plan, inputs.crowd.visitors)
    sections = {
        f"At a capacity of {plan.best.capacity:,}": _results(plan.best, goal),
        "What that asks, at the peak": _demands(plan.demand),
        "Assumptions": assumptions,
    }
    words = {"longest_line": plan.best.longest_line, "answer": answer, "assumptions": dict(assumptions)}
    return Sheet(
        "Plan for a sale",
        sections,
        charts=(),
        data=dataclasses.asdict(plan) | words,
        inputs=inputs,
        answer=answer,
        bars_title=f"The wait of {percent(goal.share)} by capacity, if nobody gives up",
        bars=list(_bars(plan, goal)),
    )


def _answer(plan: Plan, goal: Goal, settings: Settings) -> Iterator[str]:
    aim = f"gets {percent(goal.share)} of the crowd in within {duration(goal.wait)}"
    if plan.capacity:
        proviso = ", but only with more polls" if _lacks_polls(plan, settings) else ""
        yield f"A capacity of {plan.capacity:,} {aim}{proviso}."
    elif plan.needed:
        yield f"No capacity that your app can take {aim}."
        yield f"That needs {plan.needed:,}, and the app takes {plan.best.capacity:,}."
    else:
        yield f"No capacity {aim}."
        yield (
            f"With admit_per_minute at {settings.admit_per_minute:,}, only {_share(plan.best.in_time)} "
            "get in on time, however many slots there are. Raise it, or accept a longer wait."
        )
    if plan.if_nobody_gives_up not in (None, plan.needed):
        yield (
            "Those who give up count as not getting in. "
            f"If nobody gave up (--give-up 0), {plan.if_nobody_gives_up:,} would do."
        )
    if plan.demand.arrival_workers > 1:
        yield (
            f"The arrivals need {plan.demand.arrival_workers:,} workers. "
            "With fewer, they may delay those inside, unless a proxy keeps the two apart."
        )


def _warnings(plan: Plan, settings: Settings) -> Iterator[str]:
    if plan.cut_off >= NOTABLE:
        yield (
            f"Warning: a max_stay of {duration(settings.max_stay)} cuts off {_share(plan.cut_off)} of the "
            f"stays, which frees their slots early. Plan again with --max-stay {plan.advised_stay}."
        )
    if _lacks_polls(plan, settings):
        yield (
            f"Warning: this line needs {plan.demand.least_polls:,} polls a second, and its budget is "
            f"{_budget(settings):,.0f}. Waiters would sleep through their turn, and wait longer than "
            "planned. Raise max_polls if Redis can carry that, or accept a longer wait."
        )


def _budget(settings: Settings) -> float:
    return settings.max_polls or demand.REDIS_POLLS


def _lacks_polls(plan: Plan, settings: Settings) -> bool:
    return plan.demand.least_polls > _budget(settings)


def _bars(plan: Plan, goal: Goal) -> Iterator[Bar]:
    longest = max(point.wait or 0 for point in plan.curve) or 1
    for point in plan.curve:
        length = 1 if point.wait is None else point.wait / longest
        value = f"{_wait(point)} ({_share(point.in_time)} in within {duration(goal.wait)})"
        yield Bar(f"{point.capacity:,}", length, value, point.capacity == plan.capacity)


def _results(point: Point, goal: Goal) -> Rows:
    return [
        (f"In within {duration(goal.wait)}", f"{_share(point.in_time)} of the crowd"),
        ("Give up or are turned away", _share(point.lost)),
        (f"Wait of {percent(goal.share)}", f"{_wait(point)}, if nobody gives up"),
        ("Longest line", f"{point.longest_line:,}, if nobody gives up"),
    ]


def _demands(asked: demand.Demand) -> Rows:
    app = f"{_rate(asked.admissions)} new visitors and {_rate(asked.requests)} requests a second"
    room = f"{_rate(asked.joins)} joins, {_rate(asked.polls)} polls and {_rate(asked.heartbeats)} heartbeats"
    calls = _rate(asked.joins + asked.polls + asked.heartbeats)
    return [
        ("The app", f"{counted(asked.inside, 'visitor', 'visitors')} at once, with {app}"),
        ("The workers", f"{asked.workers:,} for the room's own work: {room} a second"),
        ("Of those, for the arrivals", f"{asked.arrival_workers:,}, to give each newcomer a ticket at once"),
        ("Redis", f"{math.ceil(asked.redis_bytes / 1e6):,} MB, and up to {calls} operations a second"),
    ]


def _assumptions(plan: Plan, visitors: int) -> Rows:
    scaled = f" The crowd is scaled down to {SAMPLE:,}." if visitors > SAMPLE else ""
    return [
        (
            "The line",
            "It is first come, first served, in a model that plays no polls. "
            f"The simulate command plays them all.{scaled}",
        ),
        ("Giving up", "Whoever gives up counts as not getting in. The goal must also hold if they all stay."),
        (
            "A slot",
            f"It is held for {duration(plan.mean_hold)} on average, "
            "with the idle timeout of those who fall silent.",
        ),
        ("The app", f"A visitor inside sends a request every {THINKING} s. The app does not slow down."),
        (
            "A worker",
            f"It has one 2 GHz core, which serves {demand.JOINS:,} wait pages, {demand.POLLS:,} polls, "
            f"{demand.HEARTBEATS:,} heartbeats or {demand.REQUESTS:,} empty pages a second. "
            f"It is at most {demand.BUSY:.0%} busy, and gives polls {demand.CROWD_SHARE:.0%}. "
            "The cost of your own pages comes on top.",
        ),
        (
            "Redis",
            f"A visitor takes {demand.PLACE_BYTES} bytes. Operations go in batches, "
            f"and one Redis carries {demand.REDIS_POLLS:,} polls a second.",
        ),
    ]


def _wait(point: Point) -> str:
    return "the line overflows" if point.wait is None else duration(point.wait)


def _share(share: float) -> str:
    """Show a share, rounded down so that a near miss does not read as the goal."""
    return percent(math.floor(round(share * 1000, 6)) / 1000)


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
