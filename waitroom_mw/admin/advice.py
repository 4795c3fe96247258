"""What the measurements say about the settings."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from waitroom_mw.display.wording import counted, duration
from waitroom_mw.room import Status
from waitroom_mw.room.measuring.journeys import FITTING, MARGIN, Journeys
from waitroom_mw.room.measuring.traffic import Counts
from waitroom_mw.room.measuring.unanswered import HANGS_AFTER, Unanswered
from waitroom_mw.runtime.options import iso

ENOUGH = 10  # visits or pages, before anything is concluded
LOSS_SHOWN = 3600
LONG_WAIT = 300


class Advice(NamedTuple):
    topic: str
    warning: bool
    text: str


def on_trouble(status: Status, now: float, hanging: Unanswered | None) -> Iterator[Advice]:
    if hanging:
        count, oldest = len(hanging.older_than(HANGS_AFTER)), duration(hanging.oldest)
        requests = counted(count, "request has", "requests have")
        text = f"The app hangs: {requests} had no answer for over {HANGS_AFTER} s, the oldest for {oldest}."
        yield Advice("hang", True, text)
    if status.data_lost_at and now < status.data_lost_at + LOSS_SHOWN:
        lost = f"Redis lost data at {iso(int(status.data_lost_at))[11:]}"
        if status.rebuilding:
            text = (
                f"{lost}. The line is rebuilding from the visitors' tickets, and admits nobody new meanwhile."
            )
        else:
            text = f"{lost}, and the line was rebuilt. Totals and charts lack what was lost."
        yield Advice("rebuild", status.rebuilding, text)


def advise(
    status: Status, journeys: Journeys, lately: Counts, silent_pages: Mapping[str, str]
) -> Iterator[Advice]:
    totals, settings = status.totals, status.settings
    if settings.per == "request":  # all that follows is about visits
        return
    if seen := status.observation:  # it makes its own suggestions, and has no heartbeats to judge
        if totals.ended >= ENOUGH and not seen.completed:
            text = "No journey has been completed, so none is timed, and too many count as inside."
            yield Advice("completion", True, f"{text} Is complete() ever called?")
        return
    if journeys.cut_off or journeys.count >= ENOUGH:
        yield from _on_stay(journeys, status)

    rate = status.completion_rate or 0
    if totals.ended >= ENOUGH and rate < 0.5:
        text = f"Only {rate:.0%} of passes are completed, so slots idle until they time out."
        yield Advice("completion", True, f"{text} Is complete() ever called?")

    wait, default = status.eta or 0, type(settings).retention
    if wait >= LONG_WAIT and settings.retention < min(default, wait / 2):
        text = f"The wait is {duration(wait)}, but a place is lost after {duration(settings.retention)} away."
        yield Advice("retention", True, f"{text} Set retention={default}.")

    for path, obstacle in silent_pages.items():
        yield Advice("heartbeat", True, f"{path} sends no heartbeat, because {obstacle}.")
    pages, beats = lately["pages"], lately["heartbeats"]
    if settings.heartbeat and pages >= ENOUGH and beats < pages / 2:  # a page sends one as it loads
        sent = f"only {counted(beats, 'heartbeat', 'heartbeats')}" if beats else "no heartbeat"
        text = f"{pages:,} pages sent {sent}, so their visitors lapse."
        yield Advice("heartbeat", True, f"{text} Does the script load?")


def _on_stay(journeys: Journeys, status: Status) -> Iterator[Advice]:
    settings, cut_off, count = status.settings, journeys.cut_off, journeys.count
    least, advised = journeys.least_stay(settings), journeys.advised_stay(settings)
    if (fitting := journeys.percentile()) is None:
        outlook = f"They never complete, so what {FITTING}% need is unknown: try max_stay={advised}."
    elif not advised <= settings.max_stay <= advised + MARGIN:
        outlook = f"{FITTING}% fit into {duration(fitting)}, which suggests max_stay={advised}."
    else:
        return
    share = f"{round(100 * cut_off / count, 1):g}% of journeys ({cut_off:,} of {count:,})"
    text = f"max_stay={settings.max_stay:g} cuts off {share}. {outlook}"
    if least <= math.ceil(journeys.mean(settings) + MARGIN):  # or the option's own minimum is the least
        text += f" The least is {least}, from the mean journey plus {MARGIN} s."
    yield Advice("max_stay", fitting is None or settings.max_stay < advised, text)
