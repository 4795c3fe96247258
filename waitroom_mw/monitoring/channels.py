"""Where incidents go. A channel that is slow or down holds up no other."""

import hmac
import html
import json
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import anyio

from waitroom_mw.alerts import Event
from waitroom_mw.errors import ConfigError
from waitroom_mw.monitoring.evaluation import Evaluation
from waitroom_mw.runtime.clock import Clock
from waitroom_mw.runtime.http import Response, UnreachableError, fetch, is_url
from waitroom_mw.runtime.tasks import call

logger = logging.getLogger("waitroom_mw")

Tell: TypeAlias = Callable[[str, Event], Awaitable[float | None]]
"""It is given an incident and its id. A number asks for another attempt, after at least so many seconds."""

ATTEMPTS = 15
LONGEST_PAUSE = 300
LONGEST_RETRY_AFTER = 3600
CALLBACK_TIME = 10
UNTOLD = 100


class Channel:
    """Tells incidents in order: the shared ones on the leading worker, and `own` ones without the store."""

    def __init__(self, name: str, tell: Tell, evaluation: Evaluation, clock: Clock) -> None:
        self.own: deque[tuple[str, Event]] = deque(maxlen=UNTOLD)
        self._name, self._tell, self._evaluation, self._clock = name, tell, evaluation, clock
        self._attempts, self._not_before = 0, 0.0

    async def run(self) -> None:
        evaluation = self._evaluation
        while self.own:
            if not await self._attempt(*self.own[0]):
                return
            self.own.popleft()
        while (found := await evaluation.next_incident(self._name)) and await evaluation.leads():
            number, incident = found
            if not await self._attempt(str(number), incident):
                return
            await evaluation.mark_told(self._name, number)

    async def _attempt(self, id: str, incident: Event) -> bool:
        """Whether the incident is dealt with."""
        if self._clock.monotonic() < self._not_before:
            return False
        self._attempts += 1
        if (asked := await self._tell(id, incident)) is not None:
            pause = max(min(LONGEST_PAUSE, 2**self._attempts), min(LONGEST_RETRY_AFTER, asked))
            self._not_before = self._clock.monotonic() + pause
            if self._attempts < ATTEMPTS:
                return False
            logger.error("Gave up telling the %s of %r", self._name, str(incident))
        self._attempts = 0
        return True


async def to_log(id: str, incident: Event) -> None:
    logger.log(logging.ERROR if incident.event == "open" else logging.WARNING, "Alert %r", str(incident))


def to_callback(callback: Callable[[Event], object]) -> Tell:
    async def tell(id: str, incident: Event) -> None:
        try:
            with anyio.fail_after(CALLBACK_TIME):
                await call(callback, incident)
        except Exception:
            logger.exception("on_incident failed")

    return tell


def to_webhook(url: object, secret: str | None, clock: Clock) -> Tell:
    address = str(url).strip()
    if not is_url(address):
        raise ConfigError(  # it does not show the URL, since Slack's is a secret
            "webhook is no http:// or https:// URL. Percent-encode special characters in a password"
        )

    async def tell(id: str, incident: Event) -> float | None:
        # Slack reads &, < and > as markup, and a facet could be "<!channel>".
        text = html.escape(str(incident), quote=False)
        body = json.dumps({"text": text, "incident": {"id": id, **incident.as_json()}}).encode()
        headers = {"Content-Type": "application/json", "User-Agent": "waitroom_mw"}
        if secret:
            time = int(clock.time())
            signature = hmac.digest(secret.encode(), b"%d.%s" % (time, body), "sha256").hex()
            headers["Waitroom-Signature"] = f"t={time},v1={signature}"
        try:
            response: Response = await call(fetch, "POST", address, headers, body)
        except UnreachableError as error:
            logger.warning("The alerts' webhook is out of reach: %s", error.cause)
            return 0
        if response.status >= 300:
            logger.warning("The alerts' webhook answered %d", response.status)
        if response.status < 500 and response.status not in (408, 429):
            return None
        return response.retry_after(clock.time())

    return tell
