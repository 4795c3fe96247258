"""Sending the mails that registrations owe, once over all workers."""

import asyncio
import logging

from waitroom_mw.mail.letters import Letters
from waitroom_mw.mail.registry import KEPT, LEAD, Kind, Registration, Registry
from waitroom_mw.mail.smtp import DEADLINE, Failure, Smtp
from waitroom_mw.mail.watcher import TurnWatcher
from waitroom_mw.runtime.signing import new_id

logger = logging.getLogger("waitroom_mw")

CONNECTIONS = 8
CLAIM = DEADLINE + 30  # after this, another worker takes over the mail of one that died
ATTEMPTS = 20
FIRST_PAUSE, LONGEST_PAUSE = 5, 300
SLOWEST_ATTEMPT = 7  # from this one on, the pause is the longest
RECHECK = 60  # since retention can change
TROUBLE_SHOWN = 600
LOOK_AGAIN = 1  # seconds between looks for more mail, while some is on its way


class Outbox:
    def __init__(self, registry: Registry, watcher: TurnWatcher, letters: Letters, smtp: Smtp) -> None:
        self._registry, self._watcher, self._letters, self._smtp = registry, watcher, letters, smtp
        self._logged: str | None = None

    async def deliver(self) -> None:
        """Send the mails that are due.

        Each mail has a task of its own, so one that hangs takes up one connection and no more.
        """
        sending: set[asyncio.Task[None]] = set()
        try:
            while (due := await self._registry.due(CONNECTIONS - len(sending))) or sending:
                claimed = await asyncio.gather(*map(self._claim, due))
                sending |= {asyncio.create_task(self._attend(it)) for it in claimed if it}
                if sending:
                    pause = 0 if due else LOOK_AGAIN
                    done, sending = await asyncio.wait(sending, timeout=pause, return_when="FIRST_COMPLETED")
                    await asyncio.gather(*done)
        except Exception:
            await asyncio.gather(*sending, return_exceptions=True)  # one that is cut off may arrive twice
            raise
        finally:
            for task in sending:
                task.cancel()

    async def _claim(self, it: Registration) -> Registration | None:
        """None if another worker was first."""
        due = self._registry.now() + (CLAIM if it.owed else RECHECK)
        claimed = it._replace(due=due, attempts=it.attempts + bool(it.owed), claim=new_id())
        return claimed if await self._registry.swap(it, claimed) else None

    async def _attend(self, it: Registration) -> None:
        registry, now = self._registry, self._registry.now()
        line = registry.line(it.key)
        await line.refresh()
        retention, news = line.settings.retention, it.news_in(line)
        if (news == "reset" and it.reminded_at is not None) or not (
            it.owed or it.keeps_place(now, retention)
        ):
            await registry.forget(it.key, it.visit_id)
        elif news and news != it.news and (news == "reset" or it.owed == "reminder"):
            await registry.change(it, lambda it: it.owing(news)._replace(due=now, attempts=0))
            if news == "sold_out":  # they were called, and must be called again
                await registry.enlist(it)
        elif it.news and it.news != news:  # no longer true
            await registry.change(it, lambda it: it._replace(news=None, due=now, attempts=0))
        elif kind := it.owed:
            seconds_left: int | None = LEAD
            if kind == "reminder":
                seconds_left = await self._watcher.seconds_left(it)
                await registry.orders.put(it.visit_id, str(it.order), KEPT)
            mail = self._letters.write(
                kind,
                it,
                seconds_left,
                line=line.name,
                titles=line.titles,
                retention=retention,
                link_language=bool(line.config.given.get("language")),
            )
            failure = await self._smtp.send(mail, self._letters.sender.addr_spec, it.address)
            await self._record(it, kind, failure, retention)

    async def _record(self, it: Registration, kind: Kind, failure: Failure | None, retention: float) -> None:
        registry, now = self._registry, self._registry.now()
        # A fault in the setup uses up no mail's attempts, so all go out once the operator has mended it.
        in_setup = failure and failure.kind == "setup"
        attempts = min(it.attempts, SLOWEST_ATTEMPT) if in_setup else it.attempts
        again = failure and failure.kind != "permanent" and attempts < ATTEMPTS

        def after(it: Registration) -> Registration:
            if again:
                pause = min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** (attempts - 1))
                return it._replace(due=now + pause, attempts=attempts)
            if kind == "reminder":
                return it._replace(reminded_at=now, due=now + min(RECHECK, retention), attempts=0)
            if kind == "confirmation":
                it = it._replace(confirmed=True)
            elif kind == it.news:
                it = it._replace(news=None, told=it.news)
            return it._replace(due=now if it.owed else it.at + KEPT, attempts=0)

        if kind == "reset" and not again:
            await registry.forget(it.key, it.visit_id)
        await registry.change(it, after)
        current = await registry.get(it.visit_id)
        if current and current.serial == it.serial:
            if kind == "confirmation" and failure and failure.kind == "permanent":
                await registry.forget(it.key, it.visit_id)  # no reminder would arrive either
            elif current.reminded_at is not None:
                await registry.show_kept(current)
        if not again:
            await registry.counts.add("failed" if failure else "sent", 1, KEPT)
        if failure:
            text = f"A mail {'will be tried again' if again else 'was given up'}: {failure.cause}"
            text += ". Check smtp, sender and tls" if in_setup else ""
            await registry.counts.put("trouble", text, TROUBLE_SHOWN)
            if text != self._logged:  # a server that is down fails every mail alike
                logger.warning("%s", text)
            self._logged = text
        else:
            self._logged = None
