"""A worker that stops, or a loop that ends, leaves no connection to Redis open."""

import asyncio
import contextlib
import uuid

import pytest
from redis.asyncio import Redis

from tests.support.processes import eventually
from waitroom_mw import StoreUnavailableError
from waitroom_mw.runtime.breaker import Breaker
from waitroom_mw.runtime.connection import Connections
from waitroom_mw.runtime.tasks import spawn


@pytest.mark.parametrize("closes", [True, False], ids=["the worker stops", "the loop ends"])
def test_no_connection_stays_open_at_any_step_of_its_handshake(redis_server, closes):
    name, clients = uuid.uuid4().hex, []

    def connect():
        clients.append(Redis.from_url(redis_server.url, client_name=name))  # or the collector would close it
        return clients[-1]

    connections = Connections.to(connect, 20)

    async def ping():
        with contextlib.suppress(StoreUnavailableError):
            await Breaker(connections, "a test").call(Redis.ping)

    async def work(turns):
        for _ in range(3):
            spawn(ping())
        for _ in range(turns):
            await asyncio.sleep(0)
        if closes:
            await connections.close()

    for turns in range(70):
        asyncio.run(work(turns))
    assert len(clients) > 60
    eventually(lambda: name not in str(redis_server.do("CLIENT", "LIST")))
