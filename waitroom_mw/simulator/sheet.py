"""What a planning command reports, and its three forms: text, JSON and a page."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from waitroom_mw.display.assets import INLINE_CHART_STYLE
from waitroom_mw.display.charts import Chart
from waitroom_mw.display.templating import environment
from waitroom_mw.simulator.inputs import Inputs, Rows

WIDTH = 100  # of the text, in characters
BAR_WIDTH = 36


class Bar(NamedTuple):
    label: str
    length: float
    """From 0 to 1."""
    value: str
    chosen: bool


@dataclass(frozen=True)
class Sheet:
    title: str
    sections: dict[str, Rows]
    charts: Sequence[Chart]
    """Only the page has these."""
    data: dict[str, Any]
    inputs: Inputs
    answer: Sequence[str] = ()
    """Paragraphs that come first."""
    bars_title: str = ""
    bars: Sequence[Bar] = ()

    @property
    def tables(self) -> dict[str, Rows]:
        return self.sections | {"Inputs": self.inputs.rows()}

    def as_json(self) -> str:
        return json.dumps(self.data | {"inputs": self.inputs.as_json()})

    def as_html(self, command: str) -> str:
        template = environment("waitroom_mw.simulator").get_template("report.html")
        return template.render(sheet=self, command=command, chart_css=INLINE_CHART_STYLE)

    def as_text(self) -> str:
        blocks = [textwrap.fill(paragraph, WIDTH, break_on_hyphens=False) for paragraph in self.answer]
        if self.bars:
            blocks.append("\n".join([self.bars_title, *_bar_lines(self.bars)]))
        blocks += ["\n".join([heading, *_table_lines(rows)]) for heading, rows in self.tables.items()]
        return "\n\n".join(blocks)


def _bar_lines(bars: Sequence[Bar]) -> Iterator[str]:
    width = max(len(bar.label) for bar in bars)
    for bar in bars:
        drawn = "#" * round(bar.length * BAR_WIDTH)
        yield f"{'>' if bar.chosen else ' '} {bar.label:>{width}}  {drawn:<{BAR_WIDTH}}  {bar.value}"


def _table_lines(rows: Rows) -> Iterator[str]:
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        lines = textwrap.wrap(value, WIDTH - width - 4, break_long_words=False, break_on_hyphens=False)
        yield f"  {label:<{width}}  " + f"\n{'':{width + 4}}".join(lines)
