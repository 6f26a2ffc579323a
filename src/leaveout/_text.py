"""Numbers and small tables as text."""

import html
import textwrap
from collections.abc import Sequence

_WIDTH = 88
# Persian and Indic spelling needs these, and no terminal acts on them.
_JOINERS = "\u200c\u200d"


def figure(value: float) -> str:
    """Four significant digits, without an exponent for everyday sizes."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:,.4g}"


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a terminal does not act on them."""
    return "".join(c if c.isprintable() or c in _JOINERS else repr(c)[1:-1] for c in text)


def as_plain_table(title: str, rows: Sequence[tuple[str, str]]) -> str:
    rows = [(printable(label), printable(value)) for label, value in rows]
    width = max(len(label) for label, _ in rows) + 4
    lines = [title]
    for label, value in rows:
        head = f"  {label}".ljust(width)
        lines.append(
            textwrap.fill(
                value, max(_WIDTH, width + 40), initial_indent=head, subsequent_indent=" " * width
            )
        )
    return "\n".join(lines)


def as_html_table(title: str, rows: Sequence[tuple[str, str]]) -> str:
    cell = 'style="text-align:left;vertical-align:top"'
    body = "".join(
        f"<tr><th {cell}>{html.escape(label)}</th><td {cell}>{html.escape(value)}</td></tr>"
        for label, value in rows
    )
    # The classes keep a notebook from typesetting the text between two dollar signs.
    table = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{table}<caption {cell}>{html.escape(title)}</caption>{body}</table>"
