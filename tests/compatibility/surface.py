"""What a program or a shell can name: the exports, their signatures, and the commands with their flags."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import typing

import click

import waitroom_mw
from waitroom_mw.cli import waitroom

# Users are handed these, and never build one.
HANDED_OUT = {"Lock", "LockHeldError", "Session", "Visit"}
# The docs use these words, but not for the methods of these names.
UNDOCUMENTED = {"count", "join", "result", "rooms", "WaitingRoomMiddleware.tick"}


def parameters(function):
    """Each by name, with `**options: Unpack[...]` spelt out."""
    found = {}
    for it in inspect.signature(function).parameters.values():
        if typing.get_origin(it.annotation) is typing.Unpack:
            found |= dict.fromkeys(
                typing.get_args(it.annotation)[0].__annotations__, "keyword-only, optional"
            )
        elif it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            found["*" if it.kind is it.VAR_POSITIONAL else "**"] = "any number, optional"
        elif it.name != "self":
            default = repr(it.default) if isinstance(it.default, str | int | float | None) else "optional"
            found[it.name] = it.kind.description + ("" if it.default is it.empty else f", {default}")
    return found


def _is_ours(value):
    return inspect.isfunction(value) and value.__module__.startswith("waitroom_mw")


def _describe(name, value, docs):
    if not inspect.isclass(value):
        return {"parameters": parameters(value)} if _is_ours(value) else {}
    fields = [it.name for it in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    members = {field: {} for field in (value._fields if issubclass(value, tuple) else fields)}
    for member, it in inspect.getmembers(value):
        documented = re.search(rf"`{member}[(`]|await {member}\(|\.{member}\b", docs)
        private = member.startswith("_") or UNDOCUMENTED & {member, f"{name}.{member}"}
        if documented and not private and (_is_ours(it) or isinstance(it, property)):
            members[member] = _describe(member, it, docs)
    built = _is_ours(value.__init__) and name not in HANDED_OUT
    return {"members": members} | ({"parameters": parameters(value)} if built else {})


def exports(docs):
    """Every name in every `__all__`. Of a class: its fields, and the methods that `docs` mention."""
    names = [it.name for it in pkgutil.walk_packages(waitroom_mw.__path__, "waitroom_mw.")]
    modules = [waitroom_mw, *(importlib.import_module(name) for name in names if "__main__" not in name)]
    return {
        module.__name__: {name: _describe(name, getattr(module, name), docs) for name in module.__all__}
        for module in modules
        if hasattr(module, "__all__")
    }


def commands(command=waitroom, name="waitroom"):
    """Each command's flags, and its arguments by position."""
    found = {name: {}}
    for position, argument in enumerate(it for it in command.params if isinstance(it, click.Argument)):
        found[name][f"argument {position + 1}"] = {"required": argument.required, "values": argument.nargs}
    for option in (it for it in command.params if isinstance(it, click.Option)):
        shape = {"required": option.required, "values": 0 if option.is_flag else option.nargs}
        shape |= {"variable": option.envvar} if option.envvar else {}
        found[name] |= dict.fromkeys([*option.opts, *option.secondary_opts], shape)
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found
