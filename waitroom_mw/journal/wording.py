"""Times and counts, as the report and the story write them."""

import time


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def counted(count: int, one: str, many: str, none: str = "") -> str:
    return none if none and not count else f"{count:,} {one if count == 1 else many}"
