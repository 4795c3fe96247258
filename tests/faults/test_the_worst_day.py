"""Each test does one harm under a live crowd. `sale` then checks what the visitors saw."""

import contextlib
import itertools
import signal

import pytest

from tests.faults.crowd import Crowd
from tests.faults.deployment import ROOM_KEY, Cable, Deployment
from tests.support.processes import free_port
from tests.support.shop import SECRET

PAST_THE_IDLE_TIMEOUT = 7  # arrivals


@pytest.fixture
def site(tmp_path, stack):
    return Deployment(tmp_path, stack)


@contextlib.contextmanager
def sale(site, *, outage, keeps_sessions=True):
    if "store" not in site.options:
        site.single()
    while len(site.workers) < 2:
        site.new_worker()
    with Crowd(site.workers, site.options["capacity"]) as crowd:
        for _ in range(8):
            crowd.arrive()
        crowd.until(lambda: len(crowd.counts) > 2)
        yield crowd
        crowd.until(crowd.recovered)
        crowd.drain()

    # When several slots are free at once, those who fill them may come in any order.
    slack = crowd.capacity - site.options["capacity"]
    overtaken = [crowd.people.index(person) - place for place, person in enumerate(crowd.entered)]
    assert max(overtaken) <= slack, overtaken
    assert max(crowd.slowest.values()) < 1 + crowd.slowest["/search"], "a wait for the store"
    counts = [count for count in crowd.counts if count]
    assert not keeps_sessions or all(a < b for a, b in itertools.pairwise(counts)), "a write was dropped"

    logs = [worker.output for worker in site.workers + site.retired]
    assert not any("Traceback" in log for log in logs), logs
    began, ended = (
        [log.count(f"{words} room") for log in logs]
        for words in ("Outage: Redis is unavailable to", "Outage over: Redis is back for")
    )
    assert began == ended
    assert outage <= max(began) <= 2, logs


@pytest.mark.parametrize("from_disk", [False, True], ids=["empty", "from disk"])
def test_redis_is_killed_and_restarts(site, from_disk):
    with sale(site, outage=True, keeps_sessions=False) as crowd:
        if from_disk:
            site.redis.do("SAVE")
            crowd.arrive()  # whom the disk does not know
        site.redis.kill()
        crowd.carry_on()
        site.redis.start()


def test_redis_freezes(site):
    with sale(site, outage=True) as crowd:
        site.redis.signal(signal.SIGSTOP)
        crowd.carry_on(PAST_THE_IDLE_TIMEOUT)
        site.redis.signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("harm", "cure"),
    [("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"), ("REPLICAOF 127.0.0.1 {}", "REPLICAOF NO ONE")],
    ids=["out of memory", "demoted"],
)
def test_redis_refuses_writes(site, harm, cure):
    with sale(site, outage=True) as crowd:
        site.redis.do(*harm.format(free_port()).split())
        crowd.carry_on()
        site.redis.do(*cure.split())


def test_the_scripts_are_flushed(site):
    with sale(site, outage=False) as crowd:
        site.redis.do("SCRIPT", "FLUSH")
        crowd.carry_on(1)


@pytest.mark.parametrize("key", ["meta", "present", "leases"])
def test_one_key_is_evicted(site, key):
    with sale(site, outage=False) as crowd:
        assert site.redis.do("DEL", ROOM_KEY + key)
        crowd.carry_on()


def test_sentinel_fails_over(site):
    site.sentinel()
    with sale(site, outage=True, keeps_sessions=False) as crowd:
        site.redis.kill()
        crowd.carry_on()


def test_the_rooms_node_of_a_cluster_restarts(site):
    site.cluster()
    with sale(site, outage=True, keeps_sessions=False) as crowd:
        site.redis.kill()
        crowd.carry_on()
        site.redis.start()


def test_one_worker_is_cut_off(site, stack):
    site.single()
    cable = stack.enter_context(contextlib.closing(Cable(site.redis.port)))
    site.new_worker(store=cable.url)
    with sale(site, outage=True) as crowd:
        cable.cut = True
        crowd.carry_on(PAST_THE_IDLE_TIMEOUT)
        cable.cut = False


def test_a_worker_is_killed(site):
    with sale(site, outage=False) as crowd:
        site.end_worker(signal.SIGKILL)
        crowd.carry_on()


def test_the_workers_clocks_are_skewed(site):
    site.single()
    site.new_worker(skew=900)
    site.new_worker(skew=-900)
    with sale(site, outage=True) as crowd:
        site.redis.signal(signal.SIGSTOP)
        crowd.carry_on(3)
        site.redis.signal(signal.SIGCONT)


def test_a_rolling_restart_changes_the_settings(site):
    with sale(site, outage=False) as crowd:
        crowd.capacity = 4
        site.deploy(capacity=4, retention=600)
        crowd.carry_on(1)


def test_the_secret_is_rotated_in_two_deploys(site):
    new = "the secret that replaces the first"
    with sale(site, outage=False) as crowd:
        site.deploy(secret=[new, SECRET])
        crowd.carry_on(1)
        site.deploy(secret=[SECRET, new])
