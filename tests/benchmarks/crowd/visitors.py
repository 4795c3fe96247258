"""An open-loop crowd behind a proxy. It joins, and polls when told to."""

import json
import time
from collections import Counter, deque

from tests.benchmarks.crowd.wire import Connection, Wheel, post

JOIN, POLL = post("join"), post("poll", "Cookie: waitroom_default=%b")


class Visitors:
    """A visitor is None before joining, and then a ticket. One who was loaded starts as a place's number."""

    def __init__(self, connections, line):
        self.counts = Counter()
        self.longest_ttl = 0
        self.backlog = deque()
        """Those who are due, and wait in the proxy for a connection."""
        self.wheel = Wheel(self._on_due)
        self._connections, self._idle, self._line = connections, deque(connections), line

    @classmethod
    async def connect(cls, port, connections, line):
        return cls([await Connection.open(port) for _ in range(connections)], line)

    @property
    def dropped(self):
        """How many connections the server has closed."""
        return sum(it.transport.is_closing() for it in self._connections)

    def leave(self):
        self.wheel.stop()
        for connection in self._connections:
            connection.transport.abort()

    def _on_due(self, visitors):
        self.backlog += visitors
        self._dispatch()

    def _dispatch(self):
        while self.backlog and self._idle:
            visitor = self.backlog.popleft()
            if type(visitor) is int:
                visitor = self._line.ticket(visitor)
            self._idle.popleft().send(POLL % visitor if visitor else JOIN, self._on_response, visitor)

    def _on_response(self, connection, head, body):
        ticket, counts = connection.visitor, self.counts
        self._idle.append(connection)
        self._dispatch()
        answer = json.loads(body.decode()) if head.startswith(b"HTTP/1.1 200") else {"status": "error"}
        counts["polls" if ticket else "joins"] += 1
        counts[answer["status"]] += 1
        if not ticket and "ticket" in answer:
            ticket = answer["ticket"].encode()
            counts["joined"] += 1
        if answer["status"] not in ("none", "pass"):
            ttl = answer.get("ttl", 1)
            self.longest_ttl = max(self.longest_ttl, ttl)
            self.wheel.add(time.time() + ttl, ticket)
