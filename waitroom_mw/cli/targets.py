"""Where a command finds its rooms: in Redis, or behind the app's HTTP API."""

import asyncio
import codecs
import functools
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

import click

from waitroom_mw.admin import api
from waitroom_mw.cli.stored import room_names, stored_line, stored_room
from waitroom_mw.journal.files import FILES
from waitroom_mw.journal.storage import journal_of
from waitroom_mw.journal.story import tell
from waitroom_mw.runtime.backend import Backend, is_memory
from waitroom_mw.runtime.http import Response, fetch, fetch_in_pieces, without_credentials

T = TypeVar("T")

TIMEOUT = 2  # an operator may be further from Redis than the workers are
PATIENCE = 600  # seconds for a worker to read a long journal, between the requests that it serves

room_option = click.option("--room", "-r", help="Needed where there are several. A key's line is ROOM.KEY.")
store_option = click.option("--store", envvar="WAITROOM_STORE", show_envvar=True, help="The app's Redis URL.")
namespace_option = click.option("--namespace", default="waitroom", help="The app's namespace.")
prefix_option = click.option("--url-prefix", default="/_waitroom", help="The app's, with any root path.")
url_option = click.option("--url", envvar="WAITROOM_URL", show_envvar=True, help="The app, or its dashboard.")
token_option = click.option("--token", envvar="WAITROOM_ADMIN_TOKEN", show_envvar=True, help="For --url.")


class NoAnswerError(click.ClickException):
    """The app or its proxy failed, perhaps after the change was made."""


class Target(Protocol):
    def rooms(self) -> list[str]: ...

    def call(
        self, room: str, method: str, path: str = "", fields: Mapping[str, Any] | None = None
    ) -> Any: ...

    def find_visit(self, id: str) -> Any: ...

    def download(self, room: str, name: str, write: Callable[[str], object]) -> None: ...

    def story(self, room: str, visit: str) -> list[str]: ...


class OverHttp:
    def __init__(self, url: str, token: str | None) -> None:
        if not token or not (token := token.strip()).isascii() or not token.isprintable():
            raise click.UsageError("give the admin token as --token or WAITROOM_ADMIN_TOKEN")
        url = url.strip().partition("?")[0].rstrip("/")
        self._api = f"{url if url.endswith('/admin') else url + '/_waitroom/admin'}/api"
        self._rooms = f"{self._api}/rooms"
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def rooms(self) -> list[str]:
        return [room["room"] for room in self.call("", "GET")["rooms"]]

    def call(self, room: str, method: str, path: str = "", fields: Mapping[str, Any] | None = None) -> Any:
        body = None if method == "GET" else json.dumps(fields or {}).encode()
        return self._answer(fetch(method, self._url(room, path), self._headers, body))

    def find_visit(self, id: str) -> Any:
        url = f"{self._api}/{quote(visit_path(id))}"
        return self._answer(fetch("GET", url, self._headers))

    def download(self, room: str, name: str, write: Callable[[str], object]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")()
        for piece in fetch_in_pieces(self._url(room, name), self._headers, PATIENCE):
            if piece.status == 404 and b"no such call" in piece.body:
                raise click.ClickException(
                    f"the app keeps no journal of {room!r}: add Journal to its features"
                )
            if piece.status != 200 or "content-disposition" not in piece.headers:
                self._answer(piece)  # which names the cause
            write(decoder.decode(piece.body))

    def story(self, room: str, visit: str) -> list[str]:
        url = self._url(room, f"{visit_path(visit)}/story")
        return list(self._answer(fetch("GET", url, self._headers, timeout=PATIENCE))["story"])

    def _url(self, room: str, path: str) -> str:
        return f"{self._rooms}/{quote(room, safe='')}/{quote(path)}".rstrip("/")

    def _answer(self, response: Response) -> Any:
        answer = (
            json.loads(response.body) if response.headers.get_content_type() == "application/json" else {}
        )
        if response.status == 401:
            raise click.ClickException("the app refused the token")
        if response.status != 200 or not answer:
            cause = answer.get("error") if isinstance(answer, dict) else None
            if cause is None and response.status in (502, 503, 504):
                cause = f"the app did not answer: its proxy gave {response.status}"
            elif cause in (None, "no such room"):
                address = without_credentials(self._rooms)
                cause = f"{address} gave {response.status}: does the app have the Admin feature there?"
            raise (NoAnswerError if response.status >= 500 else click.ClickException)(str(cause))
        return answer


def visit_path(typed: str) -> str:
    """Whatever was typed stays one segment, and so names no other call."""
    return f"visits/{typed.replace('/', '-') or '-'}"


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

    def find_visit(self, id: str) -> Any:
        names = all_rooms(self)

        async def find() -> Any:
            return await api.find_visit([(await stored_line(self.backend, it))[0] for it in names], id)

        return self.run(find)

    def download(self, room: str, name: str, write: Callable[[str], object]) -> None:
        async def copy() -> None:
            async for text in FILES[name].write(*await stored_line(self.backend, room)):
                write(text)

        self.run(copy)

    def story(self, room: str, visit: str) -> list[str]:
        async def told() -> list[str]:
            _, line = await stored_line(self.backend, room)
            return await tell(journal_of(line), visit, line.id.key)

        return self.run(told)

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
        if url and (source is not click.core.ParameterSource.COMMANDLINE or is_memory(store)):
            return command(OverHttp(url, token), **given)
        if is_memory(store):
            raise click.UsageError('only the app can reach the store "memory": give --url and --token')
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
