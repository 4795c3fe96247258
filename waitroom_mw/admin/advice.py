"""What the measurements say about the settings."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from waitroom_mw.admin.history import mean_seconds
from waitroom_mw.display.charts import duration
from waitroom_mw.room import Status
from waitroom_mw.room.traffic import Counts

ENOUGH = 10  # visits or pages, before anything is concluded
MARGIN = 30
CUT_OFF = 0.02
LONG_WAIT = 300


class Advice(NamedTuple):
    topic: str
    warning: bool
    text: str


def advise(status: Status, lately: Counts, silent_pages: Mapping[str, str]) -> Iterator[Advice]:
    totals, settings = status.totals, status.settings
    if seen := status.observation:  # it makes its own suggestions, and has no heartbeats to judge
        if totals.ended >= ENOUGH and not seen.completed:
            text = "No journey has been completed, so none is timed, and too many count as inside."
            yield Advice("completion", True, f"{text} Is complete() ever called?")
        return
    journey = mean_seconds(totals.journey_time, totals.completed)
    if totals.cut_off >= max(1, CUT_OFF * totals.ended):
        text = f"max_stay cut off {totals.cut_off:,} of {totals.ended:,} active visitors. Raise it."
        yield Advice("max_stay", True, text)
    if journey is not None and totals.completed >= ENOUGH:
        fitting = min(3600, max(60, math.ceil(journey + MARGIN)))
        if abs(fitting - settings.max_stay) > MARGIN / 2:
            text = f"The mean journey is {duration(journey)}, which suggests max_stay={fitting}."
            yield Advice("max_stay", False, f"{text} It is {settings.max_stay:g}.")

    rate = status.completion_rate or 0
    if totals.ended >= ENOUGH and rate < 0.5:
        text = f"Only {rate:.0%} of passes are completed, so slots idle until they time out."
        yield Advice("completion", True, f"{text} Is complete() ever called?")

    wait = status.eta or 0
    fitting = 600 if wait < 3600 else 1200 if wait < 3 * 3600 else 1800
    if wait >= LONG_WAIT and settings.retention < min(fitting, wait / 2):
        text = f"The wait is {duration(wait)}, but a place is lost after {duration(settings.retention)} away."
        yield Advice("retention", True, f"{text} Set retention={fitting}.")

    for path, obstacle in silent_pages.items():
        yield Advice("heartbeat", True, f"{path} sends no heartbeat, because {obstacle}.")
    pages, beats = lately["pages"], lately["heartbeats"]
    if settings.heartbeat and pages >= ENOUGH and beats < pages / 2:  # a page sends one as it loads
        text = f"{pages:,} pages sent only {beats:,} heartbeats, so their visitors lapse."
        yield Advice("heartbeat", True, f"{text} Does the script load?")
