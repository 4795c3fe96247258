"""Transports for httpx2 and httpx that wait in a room, of visits or of requests, for as long as it takes."""

try:
    from waitroom_mw.client.answers import Waiting
    from waitroom_mw.client.transports import AsyncWaitingTransport, WaitingTransport
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: install waitroom-mw[client]", name=error.name) from None

__all__ = ["AsyncWaitingTransport", "Waiting", "WaitingTransport"]
