"""The units of a stock: how many a sale may take, and how an operator adds some."""

import re
from collections.abc import Mapping
from typing import Any

from waitroom_mw.errors import ConfigError
from waitroom_mw.queue.document import ADDITIONS_KEPT, Document
from waitroom_mw.queue.ids import LineId
from waitroom_mw.queue.settings import MOST_STOCK, UNKNOWN
from waitroom_mw.runtime import options
from waitroom_mw.runtime.signing import digest, new_id

__all__ = ["MOST_STOCK", "UNKNOWN", "Addition", "checked_units"]

MOST_UNITS = 1_000_000


def checked_units(units: object) -> int:
    if type(units) is not int or not 0 <= units <= MOST_UNITS:
        raise options.bad("units", units, f"use a whole number from 0 to {MOST_UNITS:,}")
    return units


class Addition:
    """One call of `add_stock`, as an edit of the settings that is safe to run twice."""

    def __init__(self, units: int, key: str | None) -> None:
        options.whole("units", units, 1, MOST_STOCK)
        if key is not None and not (isinstance(key, str) and re.fullmatch("[ -~]{1,255}", key)):
            raise options.bad("key", str(key)[:40], "use 1 to 255 printable ASCII characters, such as a UUID")
        self.is_new = True
        """False once an edit has found that an earlier call had the same key."""
        self._units, self._key, self._call = units, key, new_id()
        # It has a name even with no key, since the edit runs again if Redis's reply is lost.
        self._name = digest(key or self._call)

    def edit(self, own: Document, in_force: Document, line: LineId, has_keys: bool) -> Mapping[str, Any]:
        """Return the parts of a line's own document that change."""
        first_units, first_call = own.additions.get(self._name, (self._units, self._call))
        if first_units != self._units:
            raise options.bad("key", self._key, f"it was already used to add {first_units:,}: use a new one")
        self.is_new = first_call == self._call
        if self._name in own.additions:
            return {}
        stock = in_force.settings.stock
        if has_keys:
            raise ConfigError(f"each key has its own stock: name a line, such as {line}.KEY")
        if "stock" in own.automatic:
            raise ConfigError(f"the stock of {str(line)!r} is read from the shop: add the units there")
        if not isinstance(stock, int):
            raise ConfigError(f"{str(line)!r} has no stock to add to: set stock first")
        additions = [*own.additions.items(), (self._name, [self._units, self._call])][-ADDITIONS_KEPT:]
        return {"overrides": {**own.overrides, "stock": stock + self._units}, "additions": dict(additions)}
