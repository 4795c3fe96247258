"""The links in a mail. They name a visit, and are no ticket."""

from typing import NamedTuple

from waitroom_mw.feature import Host, Request
from waitroom_mw.runtime.signing import Signer


class Link(NamedTuple):
    visit_id: str
    detail: str
    """Where `resume` leads, or the serial of the registration that `cancel` ends."""


class Links:
    """Signs the links that go into mails, and reads those that come back."""

    def __init__(self, base_url: str, host: Host) -> None:
        self._base = base_url + host.url_prefix
        self._signer = Signer(host.secrets, host.namespace, "mail")

    def url(self, line: str, endpoint: str, link: Link, language: str | None = None) -> str:
        token = self._signer.pack([line, endpoint, *link])
        return f"{self._base}/{line}/{endpoint}?token={token}" + (f"&language={language}" if language else "")

    def read(self, line: str, endpoint: str, request: Request) -> Link | None:
        found = self._signer.unpack(request.query("token"))
        return Link(*found[2:]) if found and found[:2] == [line, endpoint] else None

    def disguise(self, text: str) -> str:
        """A keyed hash of a text with an address in it, from which nobody can find the address by trying."""
        return self._signer.sign(text).rpartition(".")[2]
