"""`waitroom serve`."""

from pathlib import Path

import click


@click.command()
@click.option("--config", type=click.Path(path_type=Path), default="waitroom.toml", help="The TOML file.")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8000, help="The port to listen on.")
@click.option(
    "--workers",
    type=click.IntRange(1),
    default=1,
    envvar="WEB_CONCURRENCY",
    show_envvar=True,
    help="Processes. More than one needs Redis.",
)
def serve(config: Path, host: str, port: int, workers: int) -> None:
    """Run the waiting room as a gateway in front of any service."""
    try:
        from waitroom_mw.gateway import server
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}: install waitroom-mw[gateway]") from None
    server.serve(config, host, port, workers)
