"""Simulated shoppers, who keep the example's line busy over plain HTTP."""

import asyncio
import contextlib
import random
import secrets

import httpx2


async def shop_once(client: httpx2.AsyncClient) -> None:
    answer = (await client.post("/_waitroom/default/join")).json()
    while answer["status"] == "wait":
        await asyncio.sleep(answer["ttl"])
        answer = (await client.post("/_waitroom/default/poll")).json()
    if answer["status"] == "pass":
        for page in ("/checkout", "/checkout/address", "/checkout/payment"):
            await client.get(page)
            await asyncio.sleep(random.uniform(1, 2.5))
        await client.post("/checkout/payment", data={"key": secrets.token_hex(16)})


async def shopper(url: str) -> None:
    async with httpx2.AsyncClient(base_url=url, trust_env=False) as client:
        while True:
            await asyncio.sleep(random.random())
            client.cookies.clear()
            with contextlib.suppress(httpx2.HTTPError, ValueError):
                await shop_once(client)


async def crowd(url: str, size: int) -> None:
    await asyncio.gather(*(shopper(url) for _ in range(size)))
