"""The way to the mail server."""

import ssl
from email.message import EmailMessage
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import aiosmtplib
import anyio

from waitroom_mw.errors import ConfigError
from waitroom_mw.runtime import options

DEADLINE = 60


class Failure(NamedTuple):
    cause: str
    """Without the server's own words, which often name the recipient."""
    permanent: bool


class Smtp:
    def __init__(self, url: object, tls: ssl.SSLContext | None, our_name: str) -> None:
        wrong = ConfigError(  # it does not show the URL, which may hold a password
            "smtp is no mail server's URL: use smtp://user:password@host:587 or smtps://…, "
            "with special characters in the password percent-encoded"
        )
        try:
            self._url = urlsplit(str(url).strip())
            self._port = self._url.port
        except ValueError:
            raise wrong from None
        scheme, _, *rest = self._url
        if scheme not in ("smtp", "smtps") or not self._url.hostname or "".join(rest).strip("/"):
            raise wrong
        if not isinstance(tls, ssl.SSLContext | None):
            raise options.bad("tls", tls, "use an ssl.SSLContext, or leave it out")
        self._tls = tls or ssl.create_default_context()
        self._our_name = our_name

    async def send(self, message: EmailMessage, sender: str, recipient: str) -> Failure | None:
        url, wrapped = self._url, self._url.scheme == "smtps"
        try:
            with anyio.fail_after(DEADLINE):
                await aiosmtplib.send(
                    message,
                    sender=sender,
                    recipients=[recipient],
                    hostname=url.hostname,
                    port=self._port,
                    username=unquote(url.username) if url.username else None,
                    password=unquote(url.password or "") if url.username else None,
                    local_hostname=self._our_name,
                    use_tls=wrapped,
                    # Left to itself, aiosmtplib logs in unencrypted where STARTTLS is not offered.
                    start_tls=True if url.username and not wrapped else None,
                    tls_context=self._tls,
                )
        except (aiosmtplib.SMTPException, OSError) as error:
            return _failure(error)
        return None


def _failure(error: Exception) -> Failure:
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        error = error.recipients[0]
    if isinstance(error, aiosmtplib.SMTPResponseException):
        return Failure(f"{type(error).__name__} {error.code}", error.code >= 500)
    return Failure(f"{type(error).__name__}: {error}", False)
