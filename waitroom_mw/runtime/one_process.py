"""The embedded store lives in one process: notice when a server runs several."""

import functools
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from waitroom_mw.errors import ConfigError


def require_one_process(purpose: str) -> None:
    """Raise if a sibling worker has started the embedded store for the same purpose."""
    # Only a server's workers are siblings. Two programs started from one shell are not.
    is_worker = multiprocessing.parent_process() or "gunicorn" in os.environ.get("SERVER_SOFTWARE", "")
    if is_worker and not _first_among_siblings(purpose, os.getpid()):
        raise ConfigError(
            "store=None: the embedded store is one process, but this server runs several workers, and "
            "each would keep state of its own. Run one worker, or set store= or WAITROOM_STORE to a Redis URL"
        )


@functools.cache
def _first_among_siblings(purpose: str, _pid: int) -> bool:
    if sys.platform == "win32":
        return True
    import fcntl

    path = Path(tempfile.gettempdir(), f"waitroom_mw-{os.getuid()}-{os.getppid()}-{purpose}.lock")
    try:
        # The descriptor stays open, so the lock lasts exactly as long as this process.
        fcntl.flock(os.open(path, os.O_CREAT | os.O_NOFOLLOW, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
