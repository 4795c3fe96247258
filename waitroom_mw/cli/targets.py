"""Where a command finds its rooms: in Redis, or behind the app's HTTP API."""

import asyncio
import functools
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

import click

from waitroom_mw.admin import api
from waitroom_mw.cli.stored import room_names, stored_room
from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.http import fetch, without_credentials

T = TypeVar("T")

TIMEOUT = 2  # an operator may be further from Redis than the workers are

store_option = click.option("--store", envvar="WAITROOM_STORE", show_envvar=True, help="The app's Redis URL.")
namespace_option = click.option("--namespace", default="waitroom", help="The app's namespace.")
prefix_option = click.option("--url-prefix", default="/_waitroom", help="The app's, with any root path.")
url_option = click.option("--url", envvar="WAITROOM_URL", show_envvar=True, help="The app, or its dashboard.")
token_option = click.option("--token", envvar="WAITROOM_ADMIN_TOKEN", show_envvar=True, help="For --url.")


class Target(Protocol):
    def rooms(self) -> list[str]: ...

    def call(
        self, room: str, method: str, path: str = "", fields: Mapping[str, Any] | None = None
    ) -> Any: ...


class OverHttp:
    def __init__(self, url: str, token: str | None) -> None:
        if not token or not (token := token.strip()).isascii() or not token.isprintable():
            raise click.UsageError("give the admin token as --token or WAITROOM_ADMIN_TOKEN")
        url = url.strip().partition("?")[0].rstrip("/")
        self._rooms = f"{url if url.endswith('/admin') else url + '/_waitroom/admin'}/api/rooms"
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def rooms(self) -> list[str]:
        return [room["room"] for room in self.call("", "GET")["rooms"]]

    def call(self, room: str, method: str, path: str = "", fields: Mapping[str, Any] | None = None) -> Any:
        url = f"{self._rooms}/{quote(room, safe='')}/{quote(path)}".rstrip("/")
        response = fetch(
            method, url, self._headers, None if method == "GET" else json.dumps(fields or {}).encode()
        )
        answer = (
            json.loads(response.body) if response.headers.get_content_type() == "application/json" else {}
        )
        if response.status == 401:
            raise click.ClickException("the app refused the token")
        if response.status != 200 or not answer:
            cause = answer.get("error") if isinstance(answer, dict) else None
            if cause in (None, "no such room"):
                address = without_credentials(self._rooms)
                cause = f"{address} gave {response.status}: does the app have the Admin feature there?"
            raise click.ClickException(str(cause))
        return answer


class OnRedis:
    def __init__(self, store: str, namespace: str) -> None:
        self.backend = Backend.open(store, namespace, None, timeout=TIMEOUT)
        logging.getLogger("waitroom_mw").setLevel(logging.CRITICAL)  # the command's one line says it

    def rooms(self) -> list[str]:
        return self.run(lambda: room_names(self.backend))

    def call(self, room: str, method: str, path: str = "", fields: Mapping[str, Any] | None = None) -> Any:
        async def perform() -> Any:
            return await api.perform(await stored_room(self.backend, room), method, path, fields or {})

        return self.run(perform)

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        async def and_close() -> T:
            try:
                await self.backend.connect()
                return await work()
            finally:
                await self.backend.close()

        return asyncio.run(and_close())


def with_target(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say where the rooms are, and passes the result first."""

    @url_option
    @token_option
    @store_option
    @namespace_option
    @functools.wraps(command)
    def resolved(url: str | None, token: str | None, store: str | None, namespace: str, **given: Any) -> None:
        source = click.get_current_context().get_parameter_source("store")
        if url and source is not click.core.ParameterSource.COMMANDLINE:
            return command(OverHttp(url, token), **given)
        if not (store and store.strip()):
            raise click.UsageError("say where the room is: --store (or WAITROOM_STORE), or --url and --token")
        return command(OnRedis(store, namespace), **given)

    return resolved


def all_rooms(target: Target) -> list[str]:
    if not (rooms := target.rooms()):
        raise click.ClickException("there is no room: has the app started, and is --namespace its own?")
    return rooms


def the_room(target: Target, room: str | None) -> str:
    if room:
        return room.strip()
    if len(rooms := all_rooms(target)) > 1:
        raise click.UsageError(f"name a room with --room: {', '.join(rooms)}")
    return rooms[0]
