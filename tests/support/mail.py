"""A real SMTP server on loopback, and a line that moves at a known pace."""

import asyncio
import email
import email.policy
import re
import threading

from aiosmtpd.controller import Controller

from tests.support.processes import free_port
from waitroom_mw.queue.protocol import Ask, End, Intent, Pass, Reason, Wait
from waitroom_mw.runtime.signing import new_id

SLOW_LINE = {"capacity": 1000, "admit_per_minute": 6, "retention": 400}
"""Ten seconds for each visitor ahead."""


class Mailbox:
    def __init__(self, **options):
        self.mails, self.refusals, self.tries = [], [], 0
        self.stalled, self.released = [], threading.Event()
        self.stalls_on = None
        """A recipient, or "QUIT", that gets no answer until `released` is set."""
        self.port = free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self._server = Controller(self, "127.0.0.1", self.port, server_hostname="localhost", **options)

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self._server.stop()

    async def _stall(self, what):
        if what == self.stalls_on:
            self.stalled.append(what)
            await asyncio.to_thread(self.released.wait, 30)

    async def handle_QUIT(self, server, session, envelope):  # noqa: N802
        await self._stall("QUIT")
        return "221 Bye"

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        self.tries += 1
        await self._stall(address)
        if self.refusals:
            return f"{self.refusals.pop(0)} not for {address}"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients, mail.raw = envelope.rcpt_tos, envelope.content.decode("ascii")
        mail.text, mail.html = (mail.get_body([kind]).get_content() for kind in ("plain", "html"))
        mail.link = next(iter(re.findall(r"https?://\S+", mail.text)), None)
        self.mails.append(mail)
        return "250 OK"


class Strangers:
    """They poll on time, and complete as soon as they are in."""

    def __init__(self, line):
        self._client, self._orders = line.client, {}

    def __len__(self):
        return len(self._orders)

    async def join(self, count):
        await self._send([Ask(new_id(), Intent.JOIN) for _ in range(count)])

    async def poll(self):
        await self._send([Ask(id, Intent.POLL, order) for id, order in self._orders.items()])

    async def _send(self, asks):
        for ask, answer in zip(asks, await asyncio.gather(*map(self._client.send, asks)), strict=True):
            self._orders.pop(ask.id, None)
            if isinstance(answer, Wait):
                self._orders[ask.id] = answer.order
            elif isinstance(answer, Pass):
                await self._client.send(End(ask.id, Reason.COMPLETED))
