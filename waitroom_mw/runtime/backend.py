"""The store, the namespace and the clock that a middleware was given."""

import re
from dataclasses import dataclass

from waitroom_mw.runtime import options
from waitroom_mw.runtime.batching import finish_batches
from waitroom_mw.runtime.clock import Clock
from waitroom_mw.runtime.connection import Connections
from waitroom_mw.runtime.redis_urls import ClientFactory

KEY_FORMAT = "v1"
DEFAULT_TIMEOUT = 0.6
FINISH_WITHIN = 5  # a batch may call a function of the app's, which may hang


@dataclass(frozen=True)
class Backend:
    redis: Connections | None
    """None stands for the embedded store."""
    namespace: str
    clock: Clock

    @classmethod
    def open(
        cls,
        store: str | ClientFactory | None,
        namespace: str,
        clock: Clock | None,
        *,
        embedded: bool = False,
        timeout: options.Duration = DEFAULT_TIMEOUT,
    ) -> "Backend":
        """Check the options. Nothing connects until it is needed."""
        if not isinstance(namespace, str) or not re.fullmatch(r"[\w.:-]{1,64}", namespace, re.ASCII):
            raise options.bad("namespace", namespace, "use up to 64 letters, digits and _ . : -")
        if clock is not None and not isinstance(clock, Clock):
            raise options.bad("clock", clock, "use waitroom_mw.testing.ManualClock(), or leave it out")
        store = store or options.environment("WAITROOM_STORE")
        timeout = options.seconds("store_timeout", timeout, 0.05, 30)
        redis = Connections.to(store, timeout) if store and not embedded else None
        return cls(redis, namespace, clock or Clock())

    def key(self, tag: str, *parts: str) -> str:
        """A Redis key. Those of one `tag` lie on one node of a cluster."""
        return ":".join((self.namespace, KEY_FORMAT, f"{{{tag}}}", *parts))

    async def connect(self) -> None:
        """Give a slow handshake its time before the first call. It does not raise in an outage."""
        if self.redis:
            await self.redis.pool().connect()

    async def close(self) -> None:
        """Let the calls under way finish first, or they would connect again."""
        await finish_batches(FINISH_WITHIN)
        if self.redis:
            await self.redis.close()
