"""From the settings and the state of the line to the numbers that the machine applies."""

from waitroom_mw.queue.document import Document
from waitroom_mw.queue.machine import NEXT_FEW
from waitroom_mw.queue.protocol import FOREVER, TOKEN, UNLIMITED, Limits, Pass
from waitroom_mw.queue.settings import Settings

POLLS_A_SECOND = 20_000  # a line that would poll faster stretches its far end
NEAR_SHARE = 0.1  # of those polls, what the unstretched front of such a line gets
FARTHEST_TTL = 60
SHORTEST_RAMP = 20
BLIND_RAMP = 500  # with no estimate yet, as at an opening, a longer one would make a surge of polls
SMALL_BURST = 50  # polls a second


def limits(document: Document, now: float, waiting: int, outflow: float | None) -> Limits:
    plain, settings = _while_open(document.settings, waiting, outflow), document.settings
    phase = document.phase(now)
    if phase == "everyone":
        return plain._replace(capacity=UNLIMITED, refill=0)
    if phase == "closed":
        return plain._replace(opens_at=FOREVER, far_from=0)
    opens_at = FOREVER if document.mode == "paused" else round((settings.opens_at or 0) * 1000)
    if phase == "early":
        # One TTL for all, since it would give away a position. Only a small crowd is called back
        # for the very moment of the opening.
        ttl = max((settings.opens_at or 0) - now, waiting / SMALL_BURST)
        return plain._replace(opens_at=opens_at, far_from=0, far_ttl=min(plain.far_ttl, round(ttl * 1000)))
    return plain._replace(opens_at=opens_at) if opens_at else plain


def _while_open(settings: Settings, waiting: int, outflow: float | None) -> Limits:
    shortest, longest = settings.poll_interval
    # The TTL is a third of the estimated wait, so it is longest where the wait is three times that.
    blind = min(max(SHORTEST_RAMP, waiting - NEXT_FEW), max(BLIND_RAMP, settings.capacity))
    ramp = round(3 * longest * outflow) if outflow else blind
    near = round(POLLS_A_SECOND * NEAR_SHARE * longest)
    far_ttl = min(FARTHEST_TTL, max(longest, (waiting - near) / (POLLS_A_SECOND * (1 - NEAR_SHARE))))
    per_minute = settings.admit_per_minute or 0
    return Limits(
        capacity=settings.capacity,
        max_waiting=settings.max_waiting,
        opens_at=0,
        refill=round(per_minute * TOKEN / 60_000),
        bucket=round(max(4, 2 * shortest * per_minute / 60) * TOKEN),
        idle_shortest=round(settings.idle_timeout[0] * 1000),
        idle_longest=round(settings.idle_timeout[1] * 1000),
        max_stay=round(settings.max_stay * 1000),
        retention=round(settings.retention * 1000),
        poll_shortest=round(shortest * 1000),
        poll_longest=round(longest * 1000),
        ramp=max(1, min(ramp, near)),
        far_from=near,
        far_ttl=round(far_ttl * 1000),
        idle_unproven=round(settings.idle_timeout[settings.heartbeat is None] * 1000),
    )


def heartbeat_ttl(settings: Settings, idle_timeout: int) -> float:
    """Seconds to a holder's next heartbeat: soon enough that one slow heartbeat costs nobody their slot."""
    third = idle_timeout // 30 / 100
    return third if settings.heartbeat is None else min(settings.heartbeat, third)


def expires_in(settings: Settings, held: Pass) -> float:
    """Seconds to the end of `max_stay`, or of a hold: no other lease outlasts the stay by a whole timeout."""
    stay = max(0, held.stay)
    return (held.lease if held.lease > stay + settings.idle_timeout[1] * 1000 else stay) / 1000
