import contextlib

import pytest

from tests.support.processes import RedisServer, eventually


@pytest.fixture
def own_redis(tmp_path, stack):
    return stack.enter_context(RedisServer(tmp_path))


@pytest.fixture
def outage(own_redis):
    @contextlib.contextmanager
    def outage(*shops):
        own_redis.do("CONFIG", "SET", "maxmemory", 1)
        yield
        own_redis.do("CONFIG", "SET", "maxmemory", 0)
        for shop in shops:
            eventually(
                lambda shop=shop: shop.run(shop.room.line.client.sync) or not shop.room.line.client.offline
            )

    return outage
