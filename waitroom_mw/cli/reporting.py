"""The command that reports on a sale from its journal."""

import gc
import shutil
import sys
import tempfile
from pathlib import Path

import click

from waitroom_mw.cli.targets import Target, room_option, the_room, with_target


@click.command()
@room_option
@with_target
@click.option("--csv", is_flag=True, help="A row for each visit, in place of the page.")
@click.option("--json", is_flag=True, help="The totals and the audit, in place of the page.")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="A file to write it to."
)
def report(target: Target, room: str | None, csv: bool, json: bool, output: Path | None) -> None:
    """Report on a sale as one HTML page, and audit its order. The app needs a Journal."""
    if csv and json:
        raise click.UsageError("give --csv or --json, not both")
    room, name = the_room(target, room), "visits.csv" if csv else "report.json" if json else "report.html"
    if output is None and name == "report.html" and sys.stdout.isatty():
        raise click.UsageError("name a file for the page: --output report.html")
    # A replay makes millions of short-lived rows and no cycles, so the collector would only slow it down.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    if output is None:
        return target.download(room, name, lambda text: click.echo(text, nl=False))
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as draft:  # a failure spares the old file
        target.download(room, name, draft.write)
        draft.seek(0)
        with output.open("w", encoding="utf-8", newline="") as file:
            return shutil.copyfileobj(draft, file)
