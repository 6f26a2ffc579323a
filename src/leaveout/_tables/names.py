"""Match a name that the user typed to one that exists, or suggest the nearest."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\x00]")


def tidy(name: str) -> str:
    """Return a name without stray spaces, line breaks and invisible marks."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", name)).split())


def key(name: str) -> str:
    """Return what is left of a name when letter case, spaces and underscores are ignored."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", tidy(name)).casefold())


def quote(text: str) -> str:
    """Quote a user's text for a message, cut short if it is long."""
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def listing(items: Iterable[object], most: int = 12, between: str = ", ") -> str:
    """Join items, counting those past `most`."""
    words = [str(item) for item in items]
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return between.join(words[:most]) + more


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def choose(typed: str, choices: Sequence[str], what: str) -> str:
    """Return the choice that `typed` means, or raise a ValueError with the nearest one."""
    if tidy(typed) in choices:
        return tidy(typed)
    wanted = key(typed)
    matches = [choice for choice in choices if key(choice) == wanted]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(
            f"The {what} {quote(typed)} could be {' or '.join(map(quote, matches))}. "
            "Type it exactly."
        )
    raise ValueError(
        f"There is no {what} {quote(typed)}.{suggestion(typed, choices)} "
        f"The choices are {listing(map(quote, choices))}."
    )


def suggestion(typed: str, choices: Sequence[str]) -> str:
    """Return ' Did you mean "..."?' with the nearest choice, or nothing when none is near."""
    wanted, by_key = key(typed), {key(choice): choice for choice in choices}
    near = difflib.get_close_matches(wanted, by_key, n=1) or [
        other for other in by_key if wanted and wanted in other
    ]
    return f" Did you mean {quote(by_key[near[0]])}?" if near else ""
