"""From a session's dict to its fields and back, by SESSION_SERIALIZER. Each key is a field of its own."""

import json
import logging
import marshal
from typing import Any

from django.contrib.auth import SESSION_KEY
from django.core.signing import JSONSerializer

from waitroom_mw.sessions import fields as codec
from waitroom_mw.sessions.cache import Copy
from waitroom_mw.sessions.fields import Fields

logger = logging.getLogger("waitroom_mw")


def user_of(values: dict[str, Any]) -> str | None:
    return str(values[SESSION_KEY]) if SESSION_KEY in values else None


def to_values(copy: Copy, serializer: type[Any]) -> dict[str, Any]:
    """Return values that are the caller's own to change."""
    values: dict[str, Any] = marshal.loads(copy.frozen)
    if serializer is not JSONSerializer:
        for text in codec.under(codec.PACKED, copy.fields).values():
            values |= _unpack(text, serializer)
    return values


def to_fields(values: dict[str, Any], serializer: type[Any], before: Fields) -> Fields:
    if serializer is JSONSerializer:
        plain = json.loads(serializer().dumps(values))  # with Django's own rules and errors
        return {codec.name(key): json.dumps(value, separators=(",", ":")) for key, value in plain.items()}
    fields = {}
    for key, value in values.items():
        name, text = codec.PACKED + ascii(key), _pack({key: value}, serializer)
        # Two processes may write one value in two ways, as pickle does with a set. That is no change.
        unchanged = name in before and _pack(_unpack(before[name], serializer), serializer) == text
        fields[name] = before[name] if unchanged else text
    return fields


def _pack(item: dict[str, Any], serializer: type[Any]) -> str:
    return json.dumps(serializer().dumps(item).decode("latin-1"))


def _unpack(text: str, serializer: type[Any]) -> dict[str, Any]:
    try:
        return dict(serializer().loads(json.loads(text).encode("latin-1")))
    except Exception as error:  # Django too takes what it cannot decode for absent
        logger.warning("SESSION_SERIALIZER cannot read a stored value: %s", type(error).__name__)
        return {}
