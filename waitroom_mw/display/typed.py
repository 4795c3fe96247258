"""Settings as an operator reads and types them, on the command line or in the dashboard."""

import re

from waitroom_mw.runtime.options import iso
from waitroom_mw.runtime.parsing import TIMES, parse

__all__ = ["TIMES", "complaint", "parse", "show", "show_setting"]

_PYTHON_WORDS = {"None": "empty or off", "True": "on", "False": "off"}


def show(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(show, value))
    if value is None or isinstance(value, bool):
        return "on" if value else "off"
    return str(value).removesuffix(".0")


def show_setting(name: str, value: object) -> str:
    return iso(value) if name in TIMES and isinstance(value, int | float) else show(value)


def complaint(error: Exception) -> str:
    """An error about a value, in the words that an operator types and not in Python's."""
    text = re.sub(
        r"^(\w+)=(None|True|False):", lambda it: f"{it[1]} cannot be {_PYTHON_WORDS[it[2]]}:", str(error)
    )
    return re.sub("use True or False$", "use on or off", text)
