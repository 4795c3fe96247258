"""The options in a TOML file. Its keys and their types are those of the Python signatures."""

import contextlib
import inspect
import os
import pkgutil
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from starlette.datastructures import Secret
from starlette.responses import Response

from waitroom_mw.alerts import Condition, load_conditions
from waitroom_mw.errors import ConfigError
from waitroom_mw.feature import Feature
from waitroom_mw.middleware import WaitingRoomMiddleware
from waitroom_mw.room import Room, RoomOptions
from waitroom_mw.runtime import gateway_options, options, parsing
from waitroom_mw.runtime.backend import rehearsal
from waitroom_mw.runtime.gateway_options import GatewayOptions

FEATURES = {
    "adaptive_capacity": "monitoring:AdaptiveCapacity",
    "address_limit": "sale:AddressLimit",
    "admin": "admin:Admin",
    "alerts": "monitoring:Alerts",
    "invitations": "sale:Invitations",
    "journal": "journal:Journal",
    "mail": "mail:Mail",
    "members": "sale:Members",
    "one_per_account": "sale:OnePerAccount",
    "opening": "sale:Opening",
    "pass_limit": "sale:PassLimit",
    "proof_of_work": "sale:ProofOfWork",
    "stock": "sale:Stock",
}
"""Each table's class. It is imported only for a file that has the table, since it may need an extra."""

DEEPEST = 16  # levels of lists and tables, far more than any option has

_TOO_DEEP = f"its lists or tables are nested more than {DEEPEST} deep, which no option takes"
_URLS = ("store", "smtp")  # secrets only if they hold a password
_WRITABLE = (str, int, float, bool, datetime, tuple, list, dict, Sequence, Mapping)
_IN_PYTHON = "needs a Python function or object, which a file cannot hold: give it to the middleware in code"


def load_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a TOML file's options, for `app.add_middleware(WaitingRoomMiddleware, **load_config(path))`."""
    with naming(path):
        # Only the middleware knows which values are right, and here its error can still name the file.
        with rehearsal():  # the code may name the store
            WaitingRoomMiddleware(Response(), **read_config(path)[0], secret="for this check alone")
        return read_config(path)[0]


def read_config(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the file's options for the middleware, and those for the gateway."""
    file = Path(path).expanduser().absolute()
    document, folder = _parse(file), file.parent
    for key in document.keys() & {"host", "port", "workers"}:
        raise ConfigError(f"{key} is no key of the file: give it to `waitroom serve` as --{key}")
    options.only(document, {*_TOP, *FEATURES, "rooms"}, "key")
    found = _table({key: it for key, it in document.items() if key in _TOP}, _TOP, "", folder)
    if "rooms" in document:
        for key in found.keys() & RoomOptions.__optional_keys__:
            raise ConfigError(f"{key} is a room's option: move it under a line such as [rooms.checkout]")
        found["rooms"] = list(_rooms(document["rooms"], folder))
    if features := [
        it for key in document if key in FEATURES for it in _features(key, document[key], folder)
    ]:
        found["features"] = features
    gateway = {key: found.pop(key) for key in GatewayOptions.__optional_keys__ if key in found}
    gateway_options.check(gateway)
    return found, gateway


@contextlib.contextmanager
def naming(place: object) -> Iterator[None]:
    """Put the file or the table in front of a ConfigError's message."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


def _parse(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(error.strerror) from None
    except UnicodeDecodeError:
        raise ConfigError("it is not UTF-8: save it with that encoding") from None
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise ConfigError(_TOO_DEEP) from None
    except ValueError as error:  # a TOMLDecodeError, or a number of thousands of digits
        raise ConfigError(f"it is not valid TOML: {error}. {_syntax_hint(text, str(error))}") from None
    _limit_depth(document, DEEPEST)  # dotted keys nest without any recursion in the parser
    return document


def _syntax_hint(text: str, error: str) -> str:
    """The likely fix for the line that the error names. It quotes nothing, since a line may hold a secret."""
    found = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(found[1]) - 1] if found else ""
    if line.lstrip().startswith("```"):
        return "Remove the lines of backticks, which belong to the page that this was copied from"
    if odd := re.search(r"[^\S \t]|[\u200b\ufeff]", line):
        return f"That line has the invisible character U+{ord(odd[0]):04X}: type its spaces again"
    if "\\" in line:
        return "Put text that has a backslash, such as a Windows path, in single quotes"
    return 'Write true and false in lower case, and text and durations in straight quotes, as in "10m"'


def _limit_depth(value: object, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise ConfigError(_TOO_DEEP)
        for it in value.values() if isinstance(value, dict) else value:
            _limit_depth(it, levels - 1)


def _rooms(tables: object, folder: Path) -> Iterator[Room]:
    if not isinstance(tables, dict) or not all(isinstance(it, dict) for it in tables.values()):
        raise ConfigError("rooms: begin each room with a line such as [rooms.checkout]")
    for name, table in tables.items():
        with naming(f"[rooms.{name}]"):
            yield Room(name, **_table(table, get_type_hints(RoomOptions), "", folder))


def _features(name: str, tables: object, folder: Path) -> Iterator[Feature]:
    """One feature for `[name]`, or one for each `[[name]]`."""
    with naming(f"[{name}]"):
        try:
            kind = pkgutil.resolve_name(f"waitroom_mw.{FEATURES[name]}")
        except ModuleNotFoundError as error:
            raise ConfigError(str(error)) from None
        hints = _hints(kind)
        required = [key for key, it in inspect.signature(kind).parameters.items() if it.default is it.empty]
        secrets = {
            key: value
            for key, hint in hints.items()
            if (key in _URLS or Secret in _kinds(hint))
            and (value := options.environment(_variable(name, key)))
        }
        for table in tables if isinstance(tables, list) else [tables]:
            if not isinstance(table, dict):
                raise ConfigError(f"write it as a table, which begins with the line [{name}]")
            given = secrets | _table(table, hints, name, folder)
            for key in required:
                if key not in given:
                    raise ConfigError(f"{key} {'is required' if _writable(hints[key]) else _IN_PYTHON}")
            yield kind(**given)


def _table(table: dict[str, Any], hints: Mapping[str, Any], feature: str, folder: Path) -> dict[str, Any]:
    for key, value in table.items():
        if key not in hints and key in _TOP.keys() - RoomOptions.__optional_keys__:
            raise ConfigError(f"{key} is no key of this table: move it above the file's first table")
        options.only([key], hints, "key")
        has_password = key in _URLS and re.search(r"//.*:.*@|password=", str(value))
        if has_password or Secret in _kinds(hints[key]):
            variable = _variable(feature, key)
            raise ConfigError(
                f"{key} holds a secret: take it out, and set the environment variable {variable}"
            )
        if not _writable(hints[key]):
            raise ConfigError(f"{key} {_IN_PYTHON}")
    return {key: _value(key, value, hints[key], folder) for key, value in table.items()}


def _value(key: str, value: object, hint: Any, folder: Path) -> object:
    """Turn a value into what its option takes. A wrong one is left for the option's own check."""
    kinds = _kinds(hint)
    if _takes_conditions(hint):
        if not isinstance(value, str):
            raise options.bad(key, value, 'name a file of conditions, such as "conditions.toml"')
        return load_conditions(folder / value)
    if isinstance(value, list):
        inner = next((get_args(it)[0] for kind, it in kinds.items() if kind in (tuple, list, Sequence)), str)
        return (tuple if tuple in kinds else list)(_value(key, it, inner, folder) for it in value)
    if isinstance(value, dict):
        fields = next((get_type_hints(kind) for kind in kinds if is_typeddict(kind)), {})
        inner = get_args(kinds[Mapping])[1] if Mapping in kinds else str
        return {name: _value(name, it, fields.get(name, inner), folder) for name, it in value.items()}
    if isinstance(value, str):
        if os.PathLike in kinds:
            return folder / os.path.expanduser(value)
        if str not in kinds:
            value = _unquoted(key, value, kinds)
    return None if value is False and NoneType in kinds and bool not in kinds else value  # TOML has no None


def _unquoted(key: str, text: str, kinds: Mapping[Any, Any]) -> object:
    """Read a flag, a number or a duration in quotes, as the dashboard and the commands would."""
    word = text.strip().lower()
    if word in ("true", "false") or (bool in kinds and word in ("on", "off", "yes", "no")):
        return bool(parsing.parse(word))
    if not word or not kinds.keys() & {int, float}:
        return text
    if timedelta in kinds:
        return parsing.duration(text, key)
    value = parsing.parse(text, key)
    return text if word[-1].isalpha() and value is not None else value  # "10m" is no capacity


def _variable(feature: str, key: str) -> str:
    """The environment variable that holds a secret."""
    words = ("waitroom", "" if key == "read_token" else feature, key)
    return "_".join(filter(None, words)).upper()


def _hints(kind: Callable[..., object]) -> dict[str, Any]:
    parameters = inspect.signature(kind, eval_str=True).parameters.values()
    return {it.name: it.annotation for it in parameters if it.kind is not it.VAR_KEYWORD}


def _kinds(hint: Any) -> dict[Any, Any]:
    """The members of a union, each under its class: `list[str]` under `list`."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return {get_origin(it) or it: it for it in members}


def _takes_conditions(hint: Any) -> bool:
    return get_args(hint) == (Condition,)


def _writable(hint: Any) -> bool:
    """Return True if a file can hold a value of this type. A Literal is the one kind that is no class."""
    return _takes_conditions(hint) or any(
        kind in _WRITABLE or is_typeddict(kind) or not isinstance(kind, type) for kind in _kinds(hint)
    )


_TOP = {
    **{
        key: it
        for key, it in _hints(WaitingRoomMiddleware).items()
        if key not in ("app", "rooms", "features")
    },
    **get_type_hints(RoomOptions),
    **get_type_hints(GatewayOptions),
}
"""The keys above the first table."""
