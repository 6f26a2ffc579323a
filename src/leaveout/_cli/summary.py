"""The answer, for a terminal."""

import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from leaveout._report.content import CONFIDENCE_LEVEL, Analysis
from leaveout._report.doubts import sorted_doubts
from leaveout._report.findings import sections
from leaveout._report.headline import headline
from leaveout._tables.names import listing
from leaveout._text import printable

_WIDTH = 100
_MOST_NAMES = 30


def as_summary(analysis: Analysis, written: list[str]) -> str:
    console = Console(file=sys.stdout, markup=False, emoji=False, highlight=False)
    # Left to write by itself, it would take a closed pipe for a failure.
    console.begin_capture()
    # In a pipe or a log, each sentence stays on one line.
    wrap = console.is_terminal
    console.width = min(console.width, _WIDTH) if wrap else 10 * _WIDTH

    def say(text: str = "", style: str = "", indent: str = "") -> None:
        lines = [Text(printable(text), style)]
        if wrap:
            lines = list(lines[0].wrap(console, console.width - len(indent)))
        for at, line in enumerate(lines):
            line.rstrip()
            console.print(Text(" " * len(indent) if at else indent) + line, soft_wrap=True)

    def section(title: str, sentences: list[str], indent: str = "  ") -> None:
        if sentences:
            say()
            say(title, "bold")
        for sentence in sentences:
            say(sentence, indent=indent)

    first, *others = headline(analysis)
    say(first, "bold")
    for sentence in others:
        say(sentence)
    say()
    console.print(_models(analysis))
    say()
    say(analysis.method_sentence)
    if analysis.savings:
        say(analysis.savings_sentence)
    warnings, details = sorted_doubts(analysis)
    section("Before you rely on this", warnings, "  - ")
    for title, sentences in sections(analysis).values():
        section(title, sentences)
    section("Details", details, "  - ")
    say()
    say(f"How {analysis.file_name} was read", "bold")
    say(f"{analysis.n_rows:,} used. {analysis.dropped_rows_sentence}", indent=_label("rows"))
    for role, columns in analysis.columns(_MOST_NAMES).items():
        entries = [f"{c.name} ({c.detail})" if c.detail else c.name for c in columns]
        say(listing(entries, _MOST_NAMES), indent=_label(role))
    for remark in analysis.remarks:
        say(remark, indent=_label("also"))
    section("Predictions", analysis.predicted.sentences if analysis.predicted else [])
    if written:
        say()
        say(f"Wrote {' and '.join(written)}.")
    return console.end_capture().removesuffix("\n")


def _label(word: str) -> str:
    return f"  {word:<10}"


def _models(analysis: Analysis) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("model", no_wrap=True)
    table.add_column(
        analysis.ranking_measure.replace("root mean squared error", "RMSE"), justify="right"
    )
    table.add_column(f"{CONFIDENCE_LEVEL:.0%} interval", justify="right")
    table.add_column("method")
    table.add_column("settings", overflow="fold")
    for run in analysis.ranked:
        cells = (run.name, *analysis.standing(run), run.result.method, run.settings)
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table
