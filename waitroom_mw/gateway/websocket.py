"""One WebSocket, passed to the upstream message by message."""

import contextlib

import aiohttp
import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from waitroom_mw.gateway import headers
from waitroom_mw.gateway.upstream import Upstream, session
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.web.visit import get_visit

LONGEST_MESSAGE = 16 * 2**20  # uvicorn's limit for the other direction
LONGEST_REFUSAL = 65_536
NORMAL, GOING_AWAY, NO_CODE, BROKEN, SERVER_ERROR = 1000, 1001, 1005, 1006, 1011


class _RefusedError(Exception):
    def __init__(self, response: Response) -> None:
        self.response = response


async def relay(upstream: Upstream, scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    try:
        with anyio.fail_after(upstream.timeout):
            socket, passed = await _connect(upstream, scope)
    except _RefusedError as refused:
        return await refused.response(scope, receive, send)
    except (aiohttp.ClientError, TimeoutError) as error:
        status = 504 if isinstance(error, TimeoutError) else 502
        return await upstream.failure(status, error, scope)(scope, receive, send)
    async with socket:
        await send({"type": "websocket.accept", "subprotocol": socket.protocol, "headers": passed})
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_to_client, socket, send)
            code, reason = await _to_upstream(socket, receive)
            await socket.close(code=code, message=reason.encode())
            tasks.cancel_scope.cancel()
    return None


async def _connect(upstream: Upstream, scope: Scope) -> tuple[aiohttp.ClientWebSocketResponse, list[Header]]:
    """Return the open socket, and the headers of the upstream's handshake that the client is to get."""
    passed: list[Header] = []

    # ws_connect shows neither the headers nor a refusal's body, and would follow a redirect to any host.
    async def look(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        response = await send(request)
        own = (b"sec-websocket-", b"content-length")
        passed[:] = [it for it in headers.for_client(response, scope) if not it[0].startswith(own)]
        if response.status == 101:
            return response
        with contextlib.closing(response):
            body = b""
            while chunk := await response.content.read(LONGEST_REFUSAL - len(body)):
                body += chunk
        refusal = Response(body, response.status)
        refusal.raw_headers += passed
        raise _RefusedError(refusal)

    sent = headers.for_upstream(scope, get_visit(scope))
    async with session(upstream.websockets, middlewares=(look,)) as client:
        socket = await client.ws_connect(
            upstream.url(scope),
            headers=[it for it in sent if not it[0].startswith("sec-websocket-")],
            protocols=scope.get("subprotocols", ()),
            max_msg_size=LONGEST_MESSAGE,
        )
    return socket, passed


async def _to_upstream(socket: aiohttp.ClientWebSocketResponse, receive: Receive) -> tuple[int, str]:
    """Return the code and the reason with which the client closed."""
    while (message := await receive())["type"] == "websocket.receive":
        # If the upstream has gone, the other direction tells the client.
        with contextlib.suppress(OSError):
            if message.get("text") is None:
                await socket.send_bytes(message["bytes"])
            else:
                await socket.send_str(message["text"])
    code = int(message.get("code", NO_CODE))
    # Those two codes report what happened, and may not be sent.
    return {NO_CODE: NORMAL, BROKEN: GOING_AWAY}.get(code, code), message.get("reason") or ""


async def _to_client(socket: aiohttp.ClientWebSocketResponse, send: Send) -> None:
    with contextlib.suppress(OSError):  # the client has gone, which the other direction tells the upstream
        while (message := await socket.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
            kind = "text" if message.type is aiohttp.WSMsgType.TEXT else "bytes"
            await send({"type": "websocket.send", kind: message.data})
        if message.type is aiohttp.WSMsgType.CLOSE:
            await send({"type": "websocket.close", "code": message.data or NORMAL, "reason": message.extra})
        elif message.type is not aiohttp.WSMsgType.CLOSING:
            await send({"type": "websocket.close", "code": SERVER_ERROR})
