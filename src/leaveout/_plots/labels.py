"""Users' text in a drawing: short, literal, and in a font that has its characters."""

from collections.abc import Iterable
from functools import lru_cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from leaveout._text import printable

# Matplotlib's own font of placeholders. Asked for by name, it draws them without a warning each.
_PLACEHOLDERS = "Last Resort High-Efficiency"


def shortened(value: object, most: int) -> str:
    """`value` on one line. The middle is cut, because names often differ only at one end."""
    text = printable(" ".join(str(value).split()))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def distinct_labels(values: Iterable[object], most: int) -> list[str]:
    """Shortened labels, numbered where the cut would make two alike."""
    labels = [shortened(value, most) for value in values]
    return [
        label if labels.count(label) == 1 else f"{label} ({labels[: at + 1].count(label)})"
        for at, label in enumerate(labels)
    ]


def keep_literal(*texts: Text) -> None:
    """Show these as they are written, never as mathematics or TeX."""
    for text in texts:
        text.set(parse_math=False, usetex=False)
        if not text.get_text().isascii():
            font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
            missing = _missing(font, frozenset(text.get_text()))
            text.set_fontfamily([*text.get_fontfamily(), *_families_with(missing)])


def _missing(font: FT2Font, characters: frozenset[str]) -> frozenset[str]:
    return frozenset(c for c in characters if not font.get_char_index(ord(c)))


@lru_cache(maxsize=256)
def _families_with(characters: frozenset[str]) -> tuple[str, ...]:
    """Installed font families that have `characters` between them."""
    installed = font_manager.fontManager.ttflist
    upright = {f.name: f.fname for f in installed if (f.style, f.weight) == ("normal", 400)}
    families = []
    for name in sorted(upright, key=lambda name: (name == _PLACEHOLDERS, "Sans" not in name, name)):
        if not characters:
            break
        try:
            left = _missing(FT2Font(upright[name]), characters)
        except OSError:  # Matplotlib's list outlives a font that was removed.
            continue
        if left != characters:
            families.append(name)
        characters = left
    return tuple(families)
