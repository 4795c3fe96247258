"""Activity that a worker answered from its cache reaches the store late, with its age."""

from tests.conftest import on_redis
from waitroom_mw.queue.client import BATCH
from waitroom_mw.queue.protocol import Ask, Gone, Intent


def cache_activity(shop, holders):
    """Admit them, and note one cached request of each ten seconds later."""
    line, ids = shop.room.line.client, [str(number) for number in range(holders)]

    async def admit():
        for id in ids:
            admitted = await line.send(Ask(id, Intent.JOIN))
            await line.send(Ask(id, Intent.POLL, admitted.order))

    shop.run(admit)
    shop.clock.advance(10)
    shop.status()
    assert all(line.passes.holds(id, active=True) for id in ids)


def test_a_report_of_several_calls_comes_ahead_of_the_sweep(open_shop):
    shop = open_shop(capacity=BATCH + 1)
    cache_activity(shop, BATCH + 1)
    shop.run(shop.clock.advance, 15)  # on the loop, so that it cannot fall into the middle of a sync
    assert shop.status().active == BATCH + 1


@on_redis
def test_a_late_report_revives_no_pass_that_another_worker_has_lapsed(open_shop):
    late, other = open_shop(), open_shop()
    cache_activity(late, 1)
    report = late.room.line.client.passes.take_activity(everything=True)[0]
    late.run(late.clock.advance, 15)
    assert other.status().active == 0
    assert isinstance(late.run(late.room.line.client.send, report._replace(age=15_000)), Gone)
    assert late.status().active == 0
