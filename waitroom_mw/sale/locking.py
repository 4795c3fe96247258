"""A short lock on a row of a table, so that one visitor's parallel requests take turns."""

import contextlib
from collections.abc import AsyncIterator

import anyio

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.runtime.signing import new_id
from waitroom_mw.runtime.table import Table

LOCKED_FOR = 5
TRIES, PAUSE = 100, 0.02


@contextlib.asynccontextmanager
async def locked(table: Table, row: str) -> AsyncIterator[bool]:
    """Gives False if other requests keep the row busy."""
    lock, owner = f"lock:{row}", new_id()
    for _ in range(TRIES):
        if await table.put(lock, owner, LOCKED_FOR, expect=""):
            try:
                yield True
            finally:
                with contextlib.suppress(StoreUnavailableError):  # the work is done, and the lock expires
                    await table.delete(lock, expect=owner)
            return
        await anyio.sleep(PAUSE)
    yield False
