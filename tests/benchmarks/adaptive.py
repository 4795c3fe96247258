"""AdaptiveCapacity before a real app whose one database connection slows to half speed, and recovers."""

import asyncio
import json
import os
import random
import statistics
import time

import httpx2
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from tests.support.shop import SECRET
from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.monitoring import AdaptiveCapacity

TARGET = 0.4
VISITORS, PAGES = 90, 10
PHASES = ((45, 0.02), (75, 0.04), (135, 0.02))  # seconds, and the time of a query
ROW = 15


def create():
    database, speed = asyncio.Lock(), {"query": 0.0}

    async def checkout(request):
        async with database:
            await asyncio.sleep(speed["query"])
        return PlainTextResponse("ok")

    async def control(request):
        speed["query"] = float(request.query_params["query"])
        return PlainTextResponse(str(app.rooms["default"].settings.capacity))

    app = WaitingRoomMiddleware(
        Starlette(routes=[Route("/checkout", checkout), Route("/control", control)]),
        paths=["/checkout"],
        capacity=44,
        secret=SECRET,
        features=[AdaptiveCapacity(floor=5, ceiling=80, latency=TARGET)],
        **json.loads(os.environ["OPTIONS"]),
    )
    return app


async def shopper(url, latencies, chance):
    async with httpx2.AsyncClient(base_url=url, trust_env=False, verify=False) as client:
        await asyncio.sleep(chance.uniform(0, PAGES))
        while True:
            answer = (await client.post("/_waitroom/default/join")).json()
            if answer["status"] != "pass":
                await asyncio.sleep(answer["ttl"])
                continue
            for _ in range(PAGES):
                latencies.append((await client.get("/checkout")).elapsed.total_seconds())
                await asyncio.sleep(chance.uniform(0.5, 1.5))
            await client.post("/_waitroom/default/complete")


async def sale(url):
    latencies, chance, started = [], random.Random(1), time.monotonic()
    crowd = [asyncio.create_task(shopper(url, latencies, chance)) for _ in range(VISITORS)]
    print("| until, s | query, ms | capacity | latency 95%, ms | pages a second |\n|--:|--:|--:|--:|--:|")
    async with httpx2.AsyncClient(base_url=url, trust_env=False) as client:
        for query in (query for seconds, query in PHASES for _ in range(seconds // ROW)):
            await client.get("/control", params={"query": query})
            await asyncio.sleep(ROW)
            capacity = (await client.get("/control", params={"query": query})).text
            p95, rate = statistics.quantiles(latencies, n=20)[-1], len(latencies) / ROW
            now = time.monotonic() - started
            print(
                f"| {now:.0f} | {query * 1000:.0f} | {capacity} | {p95 * 1000:.0f} | {rate:.1f} |", flush=True
            )
            latencies.clear()
    for task in crowd:
        task.cancel()


def run(bench):
    asyncio.run(sale(bench.serve("tests.benchmarks.adaptive:create", store=bench.redis.url).url))
