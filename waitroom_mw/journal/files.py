"""The files that are made from a journal, for the dashboard and the command alike."""

from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from waitroom_mw.journal import report, spreadsheet
from waitroom_mw.room import Line, Room


class File(NamedTuple):
    button: str
    content_type: str
    write: Callable[[Room, Line], AsyncIterator[str]]


FILES = {
    "report.html": File("Report", "text/html", report.as_html),
    "report.json": File("Totals as JSON", "application/json", report.as_json),
    "visits.csv": File("Visits as CSV", "text/csv", spreadsheet.as_csv),
}
