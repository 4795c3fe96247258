"""Live visitors, a thread each, who write down what they see."""

import itertools
import threading
import time

import httpx2

from tests.support.processes import eventually

ARRIVALS = 1.1  # workers that are cut off from the store agree on the order to within a second


class Person:
    def __init__(self, crowd):
        self.crowd = crowd
        self.client = httpx2.Client(trust_env=False, verify=False)
        self.turns = itertools.count(len(crowd.threads))
        self.answer, self.may_finish, self.hurry = None, False, threading.Event()

    def request(self, method, path):
        """To each worker in turn. Like a load balancer, it tries the next if one is dead."""
        while True:
            workers, started = list(self.crowd.workers), time.monotonic()
            worker = workers[next(self.turns) % len(workers)]
            try:
                response = self.client.request(method, worker.url + path)
            except httpx2.TransportError:
                if worker in self.crowd.workers:
                    raise
            else:
                self.crowd.slowest[path] = max(self.crowd.slowest.get(path, 0), time.monotonic() - started)
                return response

    def act(self, action):
        response = self.request("POST", f"/_waitroom/default/{action}")
        assert response.status_code == 200, response.text
        return response.json()

    def shop(self):
        crowd = self.crowd
        self.answer = self.act("join")
        while self.answer["status"] == "wait" and not crowd.over.is_set():
            if self.hurry.wait(self.answer["ttl"]):
                time.sleep(0.1)
            self.answer = self.act("poll")
            assert self.answer["status"] in ("wait", "pass"), f"a waiter lost their place: {self.answer}"
        if self.answer["status"] == "pass":
            crowd.entered.append(self)
            crowd.inside.add(self)
            assert len(crowd.inside) <= crowd.capacity, "the cap"
            while not self.may_finish and not crowd.over.wait(0.3):
                assert self.request("GET", "/checkout").status_code == 200, "a holder was thrown out"
                assert self.act("alive")["status"] == "pass"
            crowd.inside.remove(self)
            self.complete()

    def complete(self):
        assert self.request("POST", "/checkout/pay").status_code == 200

    def count(self):
        while not self.crowd.over.wait(0.2):
            response = self.request("GET", "/count")
            assert response.status_code in (200, 503), response.text
            self.crowd.counts.append(response.json() if response.status_code == 200 else None)

    def browse(self):
        while not self.crowd.over.wait(0.05):
            assert self.request("GET", "/search").status_code == 200


class Crowd:
    def __init__(self, workers, capacity):
        self.workers, self.capacity = workers, capacity
        self.people, self.entered, self.inside = [], [], set()
        self.counts, self.slowest, self.problems, self.threads = [], {}, [], []
        self.over = threading.Event()

    def __enter__(self):
        self._start(Person.count)
        self._start(Person.browse)
        return self

    def __exit__(self, *_):
        self.over.set()
        for person in self.people:
            person.hurry.set()
        for thread in self.threads:
            thread.join()
        if self.problems:
            raise self.problems[0]

    def _start(self, errand):
        person = Person(self)

        def run():
            try:
                with person.client:
                    errand(person)
            except Exception as problem:
                self.problems.append(problem)

        self.threads.append(threading.Thread(target=run))
        self.threads[-1].start()
        return person

    def until(self, condition):
        eventually(lambda: self.problems or condition(), 40)
        assert not self.problems

    def arrive(self):
        self.people.append(person := self._start(Person.shop))
        self.until(lambda: person.answer)

    def carry_on(self, arrivals=2):
        """Real time passes, newcomers arrive, and a holder pays."""
        self.entered[0].may_finish = True
        for _ in range(arrivals):
            self.arrive()
            time.sleep(ARRIVALS)

    def recovered(self):
        positions = [person.answer["position"] for person in self.people if person.answer["status"] == "wait"]
        return None not in positions and len(self.inside) == self.capacity and None not in self.counts[-4:]

    def drain(self):
        """Through one slot, so that the order of entry is the order of the line."""
        waiting = [person for person in self.people if person not in self.entered]
        for person in waiting:
            person.may_finish = True
            person.hurry.set()
        next(iter(self.inside)).may_finish = True
        self.until(lambda: len(self.entered) == len(self.people))
