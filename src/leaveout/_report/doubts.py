"""Sort the doubts: warnings could change a decision, and details are about the method."""

import re
from collections.abc import Iterator, Sequence

from leaveout._notes import Note
from leaveout._report.content import Analysis
from leaveout._tables.identifiers import is_postcode_name
from leaveout._tables.names import listing, quote

# These warn whichever model shows them. Any other does so only for the best model.
_ABOUT_THE_DATA = {"duplicate_rows", "leaking_feature", "serial_correlation", "few_groups"}
_ABOUT_THE_METHOD = {
    *("refit", "refitted_rows", "own_forests", "tree_fills", "singular_value_cut", "grid_edge"),
    *("quick_nesting", "sampled_nesting", "blocked_nesting", "averaged_instead"),
}
# Where a message goes on to figures in the loss's own scale, and how it ends instead.
_FIGURES = {
    "drift": (r":.*", ", so the latest rows are the better guide to what comes next."),
    "hidden_columns": (r" Without them.*", " Together they matter more than each seems to."),
    "no_better_than_constant": (r", which scores \S+ on these rows", ""),
    "sampled_nesting": (r", \S+ ± \S+,", ""),
}
# The options that act on a note's advice.
_OPTIONS = {
    "serial_correlation": "--time and --groups",
    "duplicate_rows": "--groups",
    "leaking_feature": "--drop",
    "concentrated_risk": "--rows",
    "grid_edge": "--param",
}
_SYNONYMS = [
    set(words.split())
    for words in (
        "y yes true t 1 ja oui si sí",
        "n no false f 0 nein non",
        "m male man men boy",
        "f female woman women girl",
        "p pos positive +",
        "n neg negative -",
    )
]
_MOST_SYNONYMOUS_LEVELS = 12


def plain_message(note: Note) -> str:
    text = re.sub(*_FIGURES[note.code], note.message) if note.code in _FIGURES else note.message
    see = f" See {_OPTIONS[note.code]}." if note.code in _OPTIONS else ""
    return text.replace("narrower y_range", "narrower --y-range") + see


def sorted_doubts(analysis: Analysis) -> tuple[list[str], list[str]]:
    """Return the warnings and the details. Each is given once."""
    warnings: dict[str, str] = {}
    details: dict[str, list[str]] = {}
    # A baseline counts only if it is the best. It ignores the columns, so its errors show all that
    # they would have explained, such as the category that the file is sorted by.
    for run in dict.fromkeys([analysis.best, *analysis.rivals]):
        for note in run.notes:
            decisive = run is analysis.best and note.code not in _ABOUT_THE_METHOD
            if decisive or note.code in _ABOUT_THE_DATA:
                warnings.setdefault(note.code, plain_message(note))
            elif note.code not in warnings:
                details.setdefault(plain_message(note), []).append(run.name)
    for note in getattr(analysis.certificate, "notes", ()):
        if note.code in _ABOUT_THE_METHOD:
            details[plain_message(note)] = ["guarantee"]
        else:
            warnings[note.code] = plain_message(note)
    about = [f"{', '.join(names)}: {message}" for message, names in details.items()]
    return [*_misread(analysis), *warnings.values()], about


def _misread(analysis: Analysis) -> Iterator[str]:
    table = analysis.table
    levels = dict(zip(table.categories, table.levels, strict=True))
    if (classes := analysis.best.result.classes) is not None:
        levels[table.target] = list(map(str, classes))
    for name, labels in levels.items():
        if alike := [" and ".join(map(quote, same)) for same in _same_meaning(labels)]:
            yield (
                f"In {quote(name)}, these were kept apart, but may mean the same: "
                f"{listing(alike, 4, '; ')}. If they do, spell them alike in the file."
            )
    for name in filter(is_postcode_name, table.numbers):
        yield (
            f"{quote(name)} looks like a postcode, but was read as a number, as if a larger one "
            f"meant more of something. Pass --category {quote(name)} to read it as places."
        )


def _same_meaning(labels: Sequence[str]) -> list[list[str]]:
    by_letters: dict[str, list[str]] = {}
    for label in labels:
        # Between letters, spaces and dashes are a matter of taste.
        by_letters.setdefault(re.sub(r"(?<=[^\W\d])[ _-]+(?=[^\W\d])", "", label), []).append(label)
    found = [same for same in by_letters.values() if len(same) > 1]
    for words in _SYNONYMS * (len(labels) <= _MOST_SYNONYMOUS_LEVELS):
        same = [label for label in labels if label.lower() in words]
        # Single letters alone are codes.
        if len(same) > 1 and max(map(len, same)) > 1 and same not in found:
            found.append(same)
    return found
