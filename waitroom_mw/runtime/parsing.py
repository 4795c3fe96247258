"""The one grammar for numbers, durations, times and flags, as typed in a command, the dashboard or a file."""

import itertools
import re
from decimal import Decimal

from waitroom_mw.runtime.options import bad, moment

TIMES = ("opens_at", "closes_at")

_UNITS: dict[str, float] = {
    "": 1,
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}
_FLAGS = {"on": True, "true": True, "yes": True, "false": False, "no": False}
_PAIRS = ("poll_interval", "idle_timeout", "patience", "adaptive")
_COUNTS = (
    *("capacity", "app_capacity", "capacity_at", "adaptive", "max_waiting", "max_polls", "admit_per_minute"),
    *("stock", "units", "uses", "visitors", "seed"),
)
_SHARES = ("share", "give_up", "complete", "members", "others")
_SIGNED = ("units", "seed")  # to which a sign gives no second meaning
_UNIT = "|".join(sorted(filter(None, _UNITS), key=len, reverse=True))
_NUMBER = re.compile(rf"([+-]?(?:\d[\d_]*\.?\d*|\.\d+))\s*({_UNIT}|)", re.ASCII)
_PART = re.compile(rf"(\d+)\s*({_UNIT})\s*", re.ASCII)
_EPOCH_SECONDS = re.compile(r"[1-9]\d{9}(\.\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_POINT_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")
_DASH = re.compile(r"(?<=[\w ])[-\u2013]| to ")
_LONGEST_TIMEOUT = 3600


def parse(text: str, name: str = "value") -> object:
    """Parse `1,000`, `90s`, `1 min 15 s`, `1,10`, `on`, `off` or a time, as typed for the option `name`.

    A number with two likely meanings raises ConfigError. Other text is left for the checks to refuse.
    """
    text = text.strip()
    plain = text.lower().strip("()[] ")
    if plain in ("", "none", "null", "off") or (name, plain) == ("stock", "no limit"):
        return None
    if name in TIMES:
        return _time(text, name)
    if plain in _FLAGS:
        return _FLAGS[plain]
    if name not in _SIGNED and re.match(r"[+-]\s*[\d.]", plain):
        fix = "give the value itself, without a sign"
        adding = '. To add units, use "Add to the stock" or `waitroom restock`'
        raise bad(name, text, fix + adding * (name == "stock"))
    sides = [side.strip() for side in _DASH.split(plain)]
    may_be_pair = name in _PAIRS and len(sides) == 1
    parts = [part.strip() for side in sides for part in _split_at_commas(side, name, may_be_pair)]
    if len(parts) > 1 and name not in _PAIRS:
        raise bad(name, text, "give one number, with a point before any decimals")
    numbers = [_number(part, name) for part in parts]
    if None in numbers:
        return text
    if len(parts) == 2:
        _check_units(name, text, *parts)
    return numbers[0] if len(numbers) == 1 else numbers


def duration(text: str, name: str) -> object:
    """Parse the text for an option that takes a time, and raise ConfigError if it has none."""
    if isinstance(value := parse(text, name), str):
        raise bad(name, text, 'use seconds, or a duration such as "90s", "10m" or "2h"')
    return value


def _time(text: str, name: str) -> float | None:
    """Seconds since 1970 count only in full: `2h` or `1800` would be a time long past, and close a sale."""
    if _EPOCH_SECONDS.fullmatch(text):
        return float(text)
    return moment(name, text[:-3].rstrip() + "Z" if text.upper().endswith("UTC") else text)


def _split_at_commas(text: str, name: str, may_be_pair: bool) -> list[str]:
    """Split a list of numbers at its commas, but not at those that mark thousands."""
    groups, joined = text.split(","), text.replace(",", "")
    if not _THOUSANDS.fullmatch(text):
        return groups
    if any(group.startswith("0") for group in groups):  # no list has a number such as 000
        return [joined]
    if may_be_pair and int(joined) > _LONGEST_TIMEOUT:
        return groups
    if may_be_pair:
        raise bad(name, text, f"write {joined} for one number, or {'-'.join(groups)} for two")
    sizes = [int(group) for group in groups]
    if max(sizes) <= 10 * min(sizes):  # 200,400 looks like two capacities, and 1,500 does not
        raise bad(name, text, f"that could be one number or a list: give one, without commas, as in {joined}")
    return [joined]


def _check_units(name: str, text: str, first: str, second: str) -> None:
    """Refuse `2-10m`, which may start at 2 s or 2 min. `30-2m` can only start at 30 s."""
    bare, later = _NUMBER.fullmatch(first), _PART.search(second)
    if not bare or bare[2] or not later:
        return
    in_seconds, in_same_unit = _number(first, name), _number(first + later[2], name)
    if in_same_unit != in_seconds and (in_same_unit or 0) <= (_number(second, name) or 0):
        raise bad(name, text, f"give both a unit: {first}s-{second} or {first}{later[2]}-{second}")


def _number(text: str, name: str) -> float | None:
    if name in _SHARES and (percent := re.fullmatch(r"(\d+\.?\d*)\s*%", text, re.ASCII)):
        return float(Decimal(percent[1]) / 100)
    parts = [(int(count), _UNITS[unit]) for count, unit in _PART.findall(text)]
    if len(parts) > 1 and not _PART.sub("", text) and name not in _COUNTS:
        descends = all(first[1] > second[1] for first, second in itertools.pairwise(parts))
        return sum(count * unit for count, unit in parts) if descends else None
    if not (match := _NUMBER.fullmatch(text)):
        return None
    if name in _COUNTS and match[2]:
        raise bad(name, text, "this is a count, not a time: write the number out, as in 1000000")
    if name in _COUNTS and _POINT_THOUSANDS.fullmatch(text):
        raise bad(name, text, f"write {text.replace('.', '')} or {text.removesuffix('.000')}")
    number = float(match[1].replace("_", "")) * _UNITS[match[2]]
    return int(number) if number.is_integer() else number
