"""A visitor who has left the line is asked before a page puts them back in it."""

from waitroom_mw.queue.protocol import Reason
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.hooks import Hooks, Proceed
from waitroom_mw.web.standing import Arrival, Standing


class AskBeforeRejoining(Hooks):
    """The Back button, or another tab that reloads itself, looks just like a click on a link."""

    stage = 0

    async def join(self, gate: Gate, arrival: Arrival, proceed: Proceed) -> Standing:
        request, earlier = arrival.request, arrival.earlier
        if earlier.earlier == Reason.LEFT and request.method == "GET" and request.wants_html:
            line, seen = gate.line, gate.line.view.snapshot
            if seen.waiting or seen.active >= line.settings.capacity or line.phase in ("early", "paused"):
                return earlier
        return await proceed()
