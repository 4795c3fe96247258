"""`waitroom invite`."""

from typing import Any

import click

from waitroom_mw.cli.targets import (
    OverHttp,
    namespace_option,
    prefix_option,
    the_room,
    token_option,
    url_option,
)
from waitroom_mw.display import typed
from waitroom_mw.sale import invitation_link


@click.command()
@click.argument("page")
@click.option("--room", "-r", help="The room, if it is not 'default'. A key's line is ROOM.KEY.")
@click.option("--uses", type=click.IntRange(1), default=1, help="How many visitors one link lets in line.")
@click.option("--expires-in", default="7d", metavar="TIME", help="Such as 90m, 12h or 30d.")
@click.option("--count", type=click.IntRange(1, 1_000_000), default=1, help="How many links to print.")
@prefix_option
@namespace_option
@url_option
@token_option
def invite(
    page: str,
    room: str | None,
    uses: int,
    expires_in: str,
    count: int,
    url_prefix: str,
    namespace: str,
    url: str | None,
    token: str | None,
) -> None:
    """Print invitation links that lead to PAGE, signed by the app at --url, or with WAITROOM_SECRET."""
    terms: dict[str, Any] = {"uses": uses, "expires_in": typed.parse(expires_in, "expires_in")}
    app = OverHttp(url, token) if url else None
    line = the_room(app, room) if app else (room or "default").strip()
    for _ in range(count):
        if app:
            click.echo(app.call(line, "POST", "invitations", {"url": page, **terms})["link"])
        else:
            click.echo(invitation_link(page, room=line, namespace=namespace, url_prefix=url_prefix, **terms))
    if not (app or room):
        click.echo("These join the room 'default'. If the app names its rooms, give --room.", err=True)
