"""The options of a room."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from starlette.requests import HTTPConnection

from waitroom_mw.runtime.options import Duration

Bypass: TypeAlias = Callable[[HTTPConnection], bool | Awaitable[bool]]
Key: TypeAlias = Callable[[dict[str, str]], str | int | Awaitable[str | int | None] | None]
Listener: TypeAlias = Callable[[Any], object]


class RoomOptions(TypedDict, total=False):
    """See docs/configuration.md. `paths` and `capacity` are required."""

    paths: Sequence[str]
    exclude: Sequence[str]
    complete_on: Sequence[str]
    bypass: Bypass | None
    key: Key | None
    on_event: Listener | None

    capacity: int | Mapping[Any, int] | Callable[[str], int]
    admit_per_minute: float | None
    poll_interval: tuple[Duration, Duration] | Duration
    heartbeat: Duration | None
    idle_timeout: tuple[Duration, Duration] | Duration
    max_stay: Duration
    retention: Duration
    max_waiting: int

    template: str | os.PathLike[str] | None
    title: str | Mapping[Any, str] | Callable[[str], str] | None
    logo: str | None
    color: str | None
    frame_ancestors: Sequence[str]
    expiry_notice: bool
    messages: Mapping[str, Mapping[str, str]] | None
