"""A crowd of well-behaved visitors at a running app, over HTTP and in real time."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2

from waitroom_mw.errors import ConfigError
from waitroom_mw.runtime import options
from waitroom_mw.simulator.crowd import Crowd, Visitor
from waitroom_mw.simulator.report import Recorder, Report

MOST_VISITORS = 10_000
CONNECTIONS = 50
RETRY_AFTER = 2
PARTING_TIME = 5


class LoadTest:
    """Each visitor opens `url`, polls when told to, sends heartbeats inside, and leaves at the end."""

    def __init__(self, url: str, crowd: Crowd, *, url_prefix: str, capacity: int | None) -> None:
        options.whole("visitors", crowd.visitors, 1, MOST_VISITORS)
        self._url, self._crowd, self._prefix, self._capacity = url, crowd, url_prefix.rstrip("/"), capacity
        self._recorder = Recorder(crowd.visitors)
        self._tickets: dict[int, str] = {}
        self._waiting: set[int] = set()
        self._inside: set[int] = set()
        self._base = ""
        self._turns = asyncio.Semaphore(CONNECTIONS)  # the client's own pool is slow to queue in

    async def run(self, seconds: float, progress: Callable[[int], None]) -> Report:
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))  # each sends its ticket as a header
        async with httpx2.AsyncClient(cookies=no_cookies, timeout=10) as self._client:
            await self._find_room()
            self._started = time.monotonic()
            visits = [asyncio.create_task(self._visit(visitor)) for visitor in self._crowd]
            try:
                await self._watch(visits, seconds, progress)
            finally:
                for visit in visits:
                    visit.cancel()
                await asyncio.wait(visits)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(PARTING_TIME):
                        await asyncio.gather(
                            *(self._act(each, "leave") for each in self._waiting | self._inside)
                        )
        return self._recorder.report()

    @property
    def _now(self) -> float:
        return time.monotonic() - self._started

    async def _find_room(self) -> None:
        """One visitor goes first, so that no crowd is ever sent at a page that has no waiting room."""
        try:
            response = await self._client.get(self._url)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ConfigError(f"cannot reach {self._url}: {error}") from None
        room = re.search(r"\bwaitroom_([a-z0-9-]+(?:\.[\w-]+)?)=", response.headers.get("set-cookie", ""))
        if room is None:
            raise ConfigError(
                f"{self._url} gave {response.status_code} and no ticket: is it in an open room?"
            )
        self._base = str(response.url.join(f"{self._prefix}/{room[1]}/"))
        self._tickets[-1] = response.headers.get("waitroom-ticket") or response.json()["ticket"]
        if await self._act(-1, "leave") is None:
            raise ConfigError(f"{self._base}leave does not answer: give the app's url_prefix")

    async def _watch(
        self, visits: list[asyncio.Task[None]], seconds: float, progress: Callable[[int], None]
    ) -> None:
        most = 1
        while self._now < seconds and not all(visit.done() for visit in visits):
            await asyncio.sleep(1)
            most = max(most, len(self._inside))
            self._recorder.second(self._now, len(self._waiting), len(self._inside), self._capacity or most)
            progress(sum(visit.done() for visit in visits) + len(self._inside))

    async def _visit(self, visitor: Visitor) -> None:
        await asyncio.sleep(visitor.arrives)
        if await self._wait(visitor):
            self._recorder.admitted(visitor, self._now)
            self._inside.add(visitor.number)
            await self._stay(visitor)
            self._inside.remove(visitor.number)

    async def _wait(self, visitor: Visitor) -> bool:
        number, recorder = visitor.number, self._recorder
        while True:
            recorder.counts["polls"] += number in self._tickets
            answer = await self._act(number, "poll" if number in self._tickets else "join")
            if answer and answer["status"] not in ("wait", "early"):
                self._waiting.discard(number)
                if answer["status"] != "pass":
                    recorder.left_the_line("turned_away", self._now)
                return bool(answer["status"] == "pass")
            if answer:
                self._waiting.add(number)
                recorder.longest_ttl = max(recorder.longest_ttl, answer["ttl"])
                recorder.told(visitor, self._now, answer.get("eta"))
            await asyncio.sleep(answer["ttl"] if answer else RETRY_AFTER)
            if self._now >= visitor.gives_up:
                self._waiting.discard(number)
                recorder.left_the_line("gave_up", self._now)
                return False

    async def _stay(self, visitor: Visitor) -> None:
        done_at = self._now + visitor.stay
        await self._send(visitor.number, "GET", self._url)
        while self._now < done_at:
            answer = await self._act(visitor.number, "alive")
            if answer and answer["status"] == "none":
                self._recorder.counts["cut_off"] += 1
                return
            await asyncio.sleep(min(answer["ttl"] if answer else RETRY_AFTER, done_at - self._now))
        if visitor.completes and await self._act(visitor.number, "complete"):
            self._recorder.counts["completed"] += 1

    async def _act(self, number: int, action: str) -> dict[str, Any] | None:
        response = await self._send(number, "POST", self._base + action)
        if response is None or "waitroom-status" not in response.headers:
            return None
        answer: dict[str, Any] = response.json()
        if "ticket" in answer:
            self._tickets[number] = answer["ticket"]
        return answer

    async def _send(self, number: int, method: str, url: str) -> httpx2.Response | None:
        headers = {"Waitroom-Ticket": self._tickets[number]} if number in self._tickets else {}
        with contextlib.suppress(httpx2.HTTPError):
            async with self._turns:
                response = await self._client.request(method, url, headers=headers)
            if response.status_code < 400:
                return response
        self._recorder.counts["errors"] += 1
        return None
