"""The drop's simulated crowd. When it has gone, the shop's own count is set beside the room's report."""

import asyncio
import os
import random
import time
from dataclasses import dataclass

import aiohttp

ARRIVALS = 250  # a second
BUYERS = 0.85  # of those who get in; the others leave
IMPATIENT = 0.1  # of the crowd: they close the tab after one poll


@dataclass
class Person:
    asked_at: float = 0
    joined_at: float = 0
    outcome: str = "closed the tab"


async def shop(http: aiohttp.ClientSession, person: Person) -> None:
    ticket: dict[str, str] = {}

    async def ask(action: str) -> dict:
        async with http.post(f"/_waitroom/default/{action}", headers=ticket) as response:
            answer = await response.json()
        if "ticket" in answer:
            ticket["Waitroom-Ticket"] = answer["ticket"]
        return answer

    person.asked_at = time.monotonic()
    answer = await ask("join")
    person.joined_at = time.monotonic()
    impatient = random.random() < IMPATIENT
    while answer["status"] in ("wait", "full"):
        await asyncio.sleep(answer["ttl"])
        answer = await ask("poll" if ticket else "join")
        if impatient and answer["status"] == "wait":
            return
    if answer["status"] != "pass":
        person.outcome = answer.get("detail", answer["status"])
        return
    async with http.get("/checkout", headers=ticket) as response:
        response.raise_for_status()
    await asyncio.sleep(random.uniform(1, 3))
    if random.random() < BUYERS:
        async with http.post("/checkout/pay", headers=ticket) as response:
            person.outcome = "bought" if response.url.path.startswith("/receipt/") else "found nothing"
    else:
        await ask("leave")
        person.outcome = "left"


async def crowd(url: str, size: int) -> None:
    people = [Person() for _ in range(size)]
    async with aiohttp.ClientSession(url, cookie_jar=aiohttp.DummyCookieJar()) as http:
        await until_it_answers(http)
        async with asyncio.TaskGroup() as shoppers:
            for person in people:
                shoppers.create_task(shop(http, person))
                await asyncio.sleep(1 / ARRIVALS)
        async with http.get("/totals") as response:
            own = await response.json()
        token = {"Authorization": f"Bearer {os.environ['WAITROOM_ADMIN_TOKEN']}"}
        async with http.get("/_waitroom/admin/api/rooms/default/report.json", headers=token) as response:
            report = await response.json()
    print(summary(people, own, report), flush=True)


async def until_it_answers(http: aiohttp.ClientSession) -> None:
    while True:
        try:
            async with http.get("/_waitroom/health"):
                return
        except aiohttp.ClientConnectionError:
            await asyncio.sleep(0.2)


def summary(people: list[Person], own: dict, report: dict) -> str:
    last_winner = max((it.asked_at for it in people if it.outcome == "bought"), default=0)
    overtaken = sum(it.outcome == "sold_out" and it.joined_at < last_winner for it in people)
    return (
        f"The crowd of {len(people):,} has gone.\n"
        f"  Sold: {own['sold']} by the shop's count, {report['funnel']['units']} by the report\n"
        f"  Let in: {own['visits']} by the shop's count, {report['funnel']['admitted']} by the report\n"
        f"  Let in to an empty shelf: {own['found_empty']}\n"
        f"  Waited in vain, though they had joined before the last buyer: {overtaken}\n"
        f"  Admissions that the report cannot explain: {report['audit']['unexplained']}"
    )
