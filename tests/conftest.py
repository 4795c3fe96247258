import contextlib
import os
import uuid

import pytest
from hypothesis import HealthCheck, settings
from starlette.testclient import TestClient

from tests.support.processes import RedisServer
from tests.support.shop import SECRET, Shop, build_app
from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.testing import ManualClock

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("WAITROOM_")]:
    del os.environ[name]
# Or each of the hundreds of processes that the tests start would compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(params=["embedded", "redis"])
def store(request, redis_server):
    return redis_server.url if request.param == "redis" else None


on_redis = pytest.mark.parametrize("store", ["redis"], indirect=True)
on_embedded = pytest.mark.parametrize("store", ["embedded"], indirect=True)


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def where(store, clock):
    """The options that put a middleware on this test's own part of the store."""
    return {"store": store, "secret": SECRET, "namespace": uuid.uuid4().hex, "clock": clock}


@pytest.fixture
def open_shop(where, stack):
    """Starts a worker. On Redis, a second call starts a second worker of the same shop."""

    def open_shop(app=None, **options):
        if "rooms" not in options:
            options = {"paths": ["/checkout"], "capacity": 1, **options}
        middleware = WaitingRoomMiddleware(app or build_app(), **{**where, **options})
        return Shop(middleware, stack.enter_context(TestClient(middleware)))

    return open_shop
