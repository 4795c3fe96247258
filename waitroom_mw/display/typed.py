"""Settings as an operator types them, on the command line or in the dashboard."""

import re

from waitroom_mw.runtime.options import iso

TIMES = ("opens_at", "closes_at")
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_FLAGS = {"on": True, "true": True, "yes": True, "false": False, "no": False}
_NUMBER = re.compile(r"([+-]?(?:\d[\d_]*\.?\d*|\.\d+))\s*(s|m|min|h|d|)", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


def parse(text: str) -> object:
    """Parse `1,000`, `90s`, `5m`, `1,10`, `on` or `off`. Other text is left for the checks to refuse."""
    text = text.strip()
    plain = text.lower().strip("()[] ")
    if plain in ("", "none", "null", "off"):
        return None
    if plain in _FLAGS:
        return _FLAGS[plain]
    if _THOUSANDS.fullmatch(plain):
        plain = plain.replace(",", "")
    matches = [_NUMBER.fullmatch(part.strip()) for part in re.split(r",|(?<=[\dsmn ])[-\u2013]", plain)]
    numbers = [float(match[1].replace("_", "")) * _UNITS[match[2]] for match in matches if match]
    if len(numbers) < len(matches):
        return text
    values = [int(number) if number.is_integer() else number for number in numbers]
    return values[0] if len(values) == 1 else values


def show(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(show, value))
    if value is None or isinstance(value, bool):
        return "on" if value else "off"
    return str(value).removesuffix(".0")


def show_setting(name: str, value: object) -> str:
    return iso(value) if name in TIMES and isinstance(value, int | float) else show(value)
