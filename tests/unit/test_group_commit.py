import asyncio

from tests.conftest import on_redis
from waitroom_mw.queue.protocol import Ask, Intent


@on_redis
def test_joins_that_arrive_together_share_a_script(open_shop, redis_server):
    shop = open_shop()

    async def rush():
        return await asyncio.gather(
            *(shop.room.line.client.send(Ask(f"{n}", Intent.JOIN)) for n in range(1000))
        )

    before = redis_server.scripts_run()
    assert [answer.position for answer in shop.run(rush)[1:]] == list(range(1, 1000))
    assert redis_server.scripts_run() - before < 12
