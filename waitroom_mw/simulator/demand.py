"""What a planned sale asks of the app, the workers and Redis, by the costs in docs/performance.md."""

import math
from dataclasses import dataclass

from waitroom_mw.queue import pacing
from waitroom_mw.queue.settings import Settings
from waitroom_mw.simulator.app import THINKING
from waitroom_mw.simulator.crowd import Crowd
from waitroom_mw.simulator.model import ModelRun

BARE = 5000  # requests a second that a slow worker serves of a bare route
# How many of each it serves in a second, if it does nothing else. The factors are measured.
JOINS = round(0.24 * BARE)  # in a rush, each with the wait page
POLLS = round(0.40 * BARE)
HEARTBEATS = round(0.77 * BARE)
REQUESTS = round(0.63 * BARE)
CROWD_SHARE = 0.25  # of a worker's core, for polls
BUSY = 0.7  # of a worker's core, for everything
PLACE_BYTES = 385  # until its first poll; 275 from then on
REDIS_POLLS = 4000  # a second, the most that workers send unless `max_polls` is set


@dataclass(frozen=True, kw_only=True)
class Demand:
    """The load that a crowd puts on the room. Rates are for a second at the peak."""

    inside: int
    admissions: float
    requests: float
    joins: float
    polls: float
    heartbeats: float
    workers: int
    """For the room's own work. The app's pages come on top."""
    arrival_workers: int
    """How many it takes to give every newcomer a ticket at once, if they do nothing else."""
    redis_bytes: int
    least_polls: int
    """The smallest budget of polls at which waiters wake in time for their turn."""

    @classmethod
    def of(cls, outcome: ModelRun, crowd: Crowd, settings: Settings, heartbeat: float) -> "Demand":
        inside, waiting = outcome.most_inside, outcome.longest_line
        joins, requests = crowd.visitors / max(1, crowd.arrival), inside / THINKING
        heartbeats = inside / heartbeat if settings.heartbeat else 0
        unstretched = pacing.polls_a_second(waiting, 3 * settings.poll_interval[1] * outcome.flow, settings)
        least = min(unstretched, _least_polls(waiting, outcome.flow, settings.poll_interval[1]))
        polls = min(unstretched, settings.max_polls or max(pacing.DEFAULT_BUDGET, least))
        cores = joins / JOINS + polls / POLLS + heartbeats / HEARTBEATS + requests / REQUESTS
        return cls(
            inside=inside,
            admissions=round(outcome.peak, 1),
            requests=round(requests, 1),
            joins=round(joins, 1),
            polls=round(polls, 1),
            heartbeats=round(heartbeats, 1),
            workers=math.ceil(max(cores / BUSY, polls / POLLS / CROWD_SHARE)),
            arrival_workers=math.ceil(joins / JOINS / BUSY),
            redis_bytes=(waiting + inside) * PLACE_BYTES,
            least_polls=math.ceil(least),
        )


def _least_polls(waiting: int, flow: float, longest: float) -> float:
    """The budget at which a stretched TTL is half of the wait that is left."""
    return 2 * flow * (1 + math.log(max(1, waiting / (2 * flow * longest)))) / pacing.POLL_SHARE
