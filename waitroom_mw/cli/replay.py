"""`waitroom alerts replay`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import click

from waitroom_mw.alerts import Evaluator, Event, load_conditions
from waitroom_mw.alerts.files import read_points
from waitroom_mw.runtime.options import iso


@click.group()
def alerts() -> None:
    """Try alert conditions."""


@alerts.command()
@click.argument("conditions", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("points", type=click.File(encoding="utf-8-sig", errors="replace"))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each event.")
def replay(conditions: Path, points: TextIO, as_json: bool) -> None:
    """Run CONDITIONS (TOML) over POINTS (JSON lines, or - for standard input)."""
    evaluator = Evaluator(load_conditions(conditions))
    for condition in evaluator.conditions:
        if condition.warning:
            click.echo(f"Warning: {condition.warning}", err=True)
    for event in _events(evaluator, points):
        window = f"  [{iso(event.start)[11:19]} to {iso(event.end or 0)[11:19]}]" if event.start else ""
        click.echo(json.dumps(event.as_json()) if as_json else f"{iso(event.at)}  {event}{window}")


def _events(evaluator: Evaluator, points: TextIO) -> Iterator[Event]:
    known = {condition.signal for condition in evaluator.conditions}
    unseen, strays, example = set(known), 0, ""
    for point, arrived in read_points(points):
        unseen.discard(point.signal)
        if point.signal not in known:
            strays, example = strays + 1, point.signal
        yield from evaluator.add(point, arrived)
    while (due := evaluator.next_due) is not None:
        yield from evaluator.advance(due)
    for signal in sorted(unseen):
        click.echo(f"Warning: no point has the signal {signal!r}", err=True)
    if strays:
        click.echo(f"Warning: no condition took {strays:,} of the points, such as {example[:80]!r}", err=True)
