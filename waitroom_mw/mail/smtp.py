"""The way to the mail server."""

import contextlib
import ssl
from email.message import EmailMessage
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

import aiosmtplib
import anyio

from waitroom_mw.errors import ConfigError
from waitroom_mw.runtime import options

DEADLINE = 60
QUIT_TIME = 2
LOGIN_REQUIRED = 530


class Failure(NamedTuple):
    cause: str
    """Without the server's own words, which often name the recipient."""
    kind: Literal["temporary", "permanent", "setup"]
    """A permanent one concerns this mail alone. One of the setup fails every mail until the operator acts."""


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
        if scheme == "smtp" and not self._url.username and not tls:
            # This mail would go unencrypted if STARTTLS were not offered, so any certificate is a gain.
            self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
        self._our_name = our_name

    async def send(self, message: EmailMessage, sender: str, recipient: str) -> Failure | None:
        with contextlib.closing(self._client()) as client:
            failure = None
            try:
                with anyio.fail_after(DEADLINE):
                    await client.connect()
                    # send_message would fold the headers anew, and so break a long link in one.
                    await client.sendmail(sender, [recipient], message.as_bytes())
            except (aiosmtplib.SMTPException, OSError) as error:
                failure = _failure(error)
            # A mail that the server has taken is sent, whatever becomes of the goodbye.
            with anyio.move_on_after(QUIT_TIME), contextlib.suppress(aiosmtplib.SMTPException, OSError):
                await client.quit()
            return failure

    def _client(self) -> aiosmtplib.SMTP:
        url, wrapped = self._url, self._url.scheme == "smtps"
        return aiosmtplib.SMTP(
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


def _failure(error: Exception) -> Failure:
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        error = error.recipients[0]
    if isinstance(error, aiosmtplib.SMTPResponseException):
        return _refusal(error)
    untrusted = any(isinstance(it, ssl.SSLCertVerificationError) for it in (error, error.__cause__))
    on_the_way = isinstance(error, OSError) and not untrusted  # else the server lacks STARTTLS or AUTH
    return Failure(f"{type(error).__name__}: {error}", "temporary" if on_the_way else "setup")


def _refusal(error: aiosmtplib.SMTPResponseException) -> Failure:
    cause = f"{type(error).__name__} {error.code}"
    if error.code < 500:
        return Failure(cause, "temporary")
    of_this_mail = isinstance(error, aiosmtplib.SMTPRecipientRefused | aiosmtplib.SMTPDataError)
    if not of_this_mail or error.code == LOGIN_REQUIRED:
        return Failure(cause, "setup")
    # 5.7 is a refusal by policy, such as "relay access denied", which may be meant for us or for this mail.
    return Failure(cause, "temporary" if error.message.startswith("5.7.") else "permanent")
