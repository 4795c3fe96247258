"""The `Journal` feature."""

from collections.abc import Sequence

from waitroom_mw.errors import ConfigError
from waitroom_mw.feature import Feature, Host, Panel
from waitroom_mw.journal.entries import Reader
from waitroom_mw.journal.pages import Bounds
from waitroom_mw.journal.storage import journal_of
from waitroom_mw.room import Line
from waitroom_mw.runtime import options
from waitroom_mw.runtime.tasks import Job

DAY = 86_400


class Journal(Feature):
    """Records what happens to each visit, and what operators do. See docs/journal.md.

    A room's oldest entries are dropped after `keep`, or sooner if it has more than `max_entries`.
    """

    def __init__(
        self,
        *,
        keep: options.Duration = 7 * DAY,
        max_entries: int = 6_000_000,
        rooms: Sequence[str] | None = None,
    ) -> None:
        super().__init__(rooms=rooms)
        self._bounds = Bounds(
            round(options.seconds("keep", keep, 1, 3650 * DAY) * 1000),
            options.whole("max_entries", max_entries, 1000, 10**9),
        )

    def install(self, host: Host) -> None:
        super().install(host)
        for room in self.rooms:
            journal = journal_of(room.line)
            if journal.bounds.keep:
                raise ConfigError(f"features has two Journals for {room!r}: keep one, or give each its rooms")
            journal.bounds = self._bounds
            room.lines.keep_trail(journal.note)
            room.recall_with(journal.recall)

    def jobs(self) -> Sequence[Job]:
        return [journal_of(room.line).catch_up for room in self.rooms]

    def reader(self, line: Line) -> Reader:
        """Return the journal of a line's room."""
        return journal_of(line)

    async def panel(self, line: Line) -> Panel:
        extent, warnings = await self.reader(line).extent(), []
        if extent.dropped:
            until = options.iso(extent.dropped_until / 1000)
            warnings.append(f"Entries up to {until} were dropped, so a report covers only the time since.")
        if extent.gaps:
            warnings.append(
                "The journal has gaps. It began during the sale, a worker of an older release served the "
                "room, or Redis had no room for some entries."
            )
        return Panel("Journal", {"Entries": extent.entries, "Dropped": extent.dropped}, warnings)
