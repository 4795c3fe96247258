"""Checks for the options that users type, each failing with a ConfigError that gives the fix."""

import difflib
import os
import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import TypeAlias, TypeVar

from waitroom_mw.errors import ConfigError

T = TypeVar("T")
Duration: TypeAlias = float | timedelta


def bad(option: str, value: object, fix: str) -> ConfigError:
    return ConfigError(f"{option}={value!r}: {fix}")


def number(option: str, value: object, low: float, high: float, unit: str = "") -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise bad(option, value, f"use a number from {low:,} to {high:,} {unit}".rstrip())
    return value


def whole(option: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise bad(option, value, f"use a whole number from {low:,} to {high:,}")
    return value


def seconds(option: str, value: object, low: float, high: float) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return number(option, value, low, high, "seconds")


def moment(option: str, value: object) -> float | None:
    """Return seconds since the Unix epoch, given a number, a datetime or ISO 8601 text."""
    fix = 'use a time with its zone, such as "2027-03-01T10:00+09:00"'
    try:
        time = datetime.fromisoformat(value.strip().upper()) if isinstance(value, str) else value
    except ValueError:
        raise bad(option, value, fix) from None
    if isinstance(time, datetime):
        if time.utcoffset() is None:
            raise bad(option, str(value), f"it has no time zone: {fix}")
        return time.timestamp()
    return None if time is None else number(option, time, 0, 10**11, "seconds since 1970")


def iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def base_url(option: str, value: object) -> str:
    """Where visitors reach the app, without a final slash."""
    url = str(value).strip().rstrip("/")
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%-]+)*", url, re.ASCII | re.IGNORECASE):
        raise bad(option, value, 'use the address of the app, such as "https://shop.example"')
    return url


def flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise bad(option, value, "use True or False")
    return value


def function(option: str, value: object, does: str) -> None:
    if value is not None and not callable(value):
        raise bad(option, value, f"use a function that {does}")


def one_of(option: str, value: T, choices: Collection[T]) -> T:
    if value not in tuple(choices):
        raise bad(option, value, "use " + " or ".join(map(repr, choices)))
    return value


def strings(option: str, value: object) -> tuple[str, ...]:
    """A list of strings. One string counts as a list of one, not as its letters."""
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) for item in items):
        raise bad(option, value, "use a list of strings")
    return items


def only(given: Iterable[str], known: Collection[str], kind: str = "option") -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            fix = f"did you mean {close[0]!r}?" if close else "use one of " + ", ".join(sorted(known))
            raise ConfigError(f"unknown {kind} {name!r}: {fix}")


def environment(name: str) -> str | None:
    """An environment variable, where a blank one counts as unset."""
    return os.environ.get(name, "").strip() or None


def environment_flag(name: str, default: bool) -> bool:
    value = environment(name)
    if value is None:
        return default
    on, off = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
    return one_of(name, value.lower(), on + off) in on
