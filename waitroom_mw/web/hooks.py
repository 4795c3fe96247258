"""Where a feature can step into a visitor's way. One that is not overridden costs nothing."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from starlette.types import Send

from waitroom_mw.web.request import Request
from waitroom_mw.web.standing import Arrival, Standing
from waitroom_mw.web.tickets import Token

if TYPE_CHECKING:
    from waitroom_mw.web.gate import Gate

Proceed: TypeAlias = Callable[[], Awaitable[Standing]]
Endpoint: TypeAlias = Callable[["Gate", Request, Send], Awaitable[None]]


class Hooks:
    stage: ClassVar[int] = 50
    """A lower one meets a newcomer first, in whatever order the features were listed."""

    def endpoints(self) -> Mapping[str, Endpoint]:
        """By name, under `{url_prefix}/{room}/`."""
        return {}

    async def join(self, gate: "Gate", arrival: Arrival, proceed: Proceed) -> Standing:
        """Around the issue of a ticket: shape the arrival and `proceed`, or answer with a Refusal."""
        return await proceed()

    def unseal(self, rank: int) -> int:
        """The rank that a negative one stands for, or 0 if this feature did not give it."""
        return 0

    async def vouches(self, gate: "Gate", ticket: Token) -> bool:
        """Whether a place is still kept, though the line has forgotten it."""
        return False

    def returning(self, gate: "Gate", position: int) -> int:
        """How many who are away will be back ahead of this position."""
        return 0

    def members(self, gate: "Gate", eta: int | None) -> str:
        """More for the answer `wait`: JSON members, each led by a comma."""
        return ""

    def fragment(self, answer: Mapping[str, Any], language: str, base_url: str) -> str:
        """HTML for the wait page."""
        return ""

    def intercept(self, gate: "Gate", request: Request, ticket: Token, send: Send) -> Awaitable[bool] | None:
        """Before each protected request of a holder. None lets it pass at once; True has answered it."""
        return None


def overriding(features: Sequence[Hooks], hook: str) -> list[Hooks]:
    found = [each for each in features if getattr(type(each), hook) is not getattr(Hooks, hook)]
    return sorted(found, key=lambda each: each.stage)
