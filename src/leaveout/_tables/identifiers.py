"""Tell the columns that say who or which from those that measure something.

A serial number differs in every row, and predicts only by the accident of the file's order. A
repeated identifier marks one subject's rows: to answer for new subjects, they leave together.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from leaveout._types import Floats, Ints

_INDIVIDUALS = (
    "subject|subj|patient|participant|person|individual|indiv|respondent|volunteer|proband|donor|"
    "child|infant|baby|mother|student|pupil|worker|employee|customer|client|user|speaker|player|"
    "athlete|panelist|twin|animal|mouse|rat|rabbit|dog|cow|calf|pig|sheep|horse|monkey|bird|chick|"
    "mare|ewe|goat|herd|brood|mom|woman|fish|tree|plant|specimen|household|family|litter|firm|mrn|"
    "paciente|sujeto|sujet|teilnehmer"
)
_ABBREVIATED = "sub|usubj|pat|pt|part|pers|resp|cust|emp|fam|hh|case|cat|s"
_TAG = r"id|identifier|no|nr|num|number|code|name|key|tag|label|#"
_INDIVIDUAL = re.compile(
    rf"(\w+ )?({_INDIVIDUALS}) ?({_TAG})|({_INDIVIDUALS})|({_ABBREVIATED}) ?(id|no|nr)"
    rf"|id ?({_INDIVIDUALS}|{_TAG})?"
)
_ID = re.compile(
    r"(.* )?(id|uuid|guid|identifier)( \d+)?|id .*"
    r"|(school|sch|dist|county|town|store|unit|site|study|sample|record|order|item|prod|movie)id"
)
_VAGUE = ("name", "no", "nr", "case", "pid")
_NUMBERED = re.compile(r"(.* )?(no|nr|number|#|serial|index|key|ref|code)")
# "species_id" codes a kind of thing, which new rows will share.
_KIND = re.compile(
    r"\b(type|kind|category|class|group|treatment|condition|status|species|party|region|gender|"
    r"sex|race|level|grade|channel|method|source|colou?r|brand|disposition)\b"
)
_MEASURE = re.compile(
    r"[txyz]( \d+)?|(.* )?(time|timestamp|date|second|sec|minute|min|hour|hr|day|week|wk|month|"
    r"quarter|year|yr|season|period|trend|generation|cycle|step|age|dose|dosage|concentration|conc|"
    r"temperature|temp|distance|dist|depth|height|length|width|weight|mass|size|area|speed|pressure|"
    r"wavelength|frequency|score|count|angle|load|price|income|experience|jahr|année|año)s?( .*)?"
)
_POSTCODE = re.compile(
    r"\b((zip|post(al)?|pin) ?code|zip|zcta|fips|plz|postleitzahl|code postal|c[oó]digo postal|cep)"
    r"( \d)?$"
)
# The vaguer the name, the more different values it takes.
_FEWEST_INDIVIDUALS, _FEWEST_IDS, _FEWEST_VAGUE, _FEWEST_UNNAMED = 3, 5, 10, 20
_FEWEST_ROWS = 5
# Among n measurements in a range of R whole numbers, some n² / 2R pairs are equal.
_TIES_EXPECTED = 10


def _words(name: str) -> str:
    """Return "subject id 2" for "SubjectID_2"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=[\d#])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def is_id_name(name: str) -> bool:
    """Whether a name says that its numbers are labels. "child" alone may be a count."""
    words = _words(name)
    return bool(_ID.fullmatch(words)) or (_names_individual(words) and not _is_bare(words))


def is_postcode_name(name: str) -> bool:
    return bool(_POSTCODE.search(_words(name)))


def _names_individual(words: str) -> bool:
    return bool(_INDIVIDUAL.fullmatch(words))


def _is_bare(words: str) -> bool:
    return words in _INDIVIDUALS.split("|")


def may_identify(name: str, labels: Sequence[str] = ()) -> bool:
    """Whether a column's name, or else its labels (S01, S02, ...), are those of an identifier."""
    words = _words(name)
    if _names_individual(words) or words in _VAGUE:
        return True
    if _KIND.search(words) or _MEASURE.fullmatch(words):
        return False
    forms = {re.sub(r"\d+", "0", label) for label in labels}
    numbered = len(forms) == 1 and re.fullmatch(r"[^\W\d]+\W?0", min(forms))
    return is_id_name(name) or bool(numbered and len(labels) >= _FEWEST_UNNAMED)


def claim_to_group(name: str, codes: Ints, labels: Sequence[str]) -> tuple[int, int] | None:
    """Rank a column that `may_identify` as the one to hold out by: the least rank wins.

    `codes` gives each row's place among `labels`, for the rows that have one. Individuals come
    first, and then the largest groups. None means that it is no repeated identifier.
    """
    words, sizes = _words(name), np.bincount(codes)
    if not _FEWEST_INDIVIDUALS <= len(labels) < len(codes):
        return None
    individual, n_labels = _names_individual(words), len(labels)
    together = int(np.count_nonzero(np.diff(codes))) < n_labels
    studied = words.startswith(("subj", "pa")) and n_labels >= _FEWEST_IDS
    if is_id_name(name):
        identifies = individual or n_labels >= _FEWEST_IDS
    elif not individual and 2 * n_labels > len(codes):
        identifies = False
    elif all(map(str.isdecimal, labels)):
        # Under "fish" or "family" may stand a count, of which some values are far commoner.
        even = n_labels >= _FEWEST_VAGUE and sizes.max() <= 2 * np.median(sizes)
        designed = n_labels >= _FEWEST_IDS and not np.ptp(sizes) and "0" not in labels
        even |= individual and designed
        identifies = studied or even or (together and (individual or n_labels >= _FEWEST_VAGUE))
    elif any(re.fullmatch(r"-?[\d.,]+", label) and not label.isdecimal() for label in labels):
        identifies = False
    elif individual or words in _VAGUE:
        numbered = individual and all(re.search(r"\d", label) for label in labels)
        identifies = studied or numbered or n_labels >= _FEWEST_VAGUE
    else:
        identifies = together
    return (not individual, len(labels)) if identifies else None


def may_be_serial(name: str, low: float, high: float, n_rows: int) -> bool:
    """Whether whole numbers in this range, if all were different, could only be serial numbers."""
    words, width = _words(name), high - low + 1
    # R calls its row numbers X.
    if (_MEASURE.fullmatch(words) and name != "X") or low < 0 or width < n_rows:
        return False
    if _NUMBERED.fullmatch(words) or _names_individual(words):
        return n_rows >= _FEWEST_ROWS
    return n_rows**2 >= 2 * _TIES_EXPECTED * width or (n_rows >= _FEWEST_ROWS and width == n_rows)


def are_serial(name: str, blocks: Iterable[Floats]) -> bool:
    """Whether a column that `may_be_serial` is. A tie stops the reading."""
    kept = []
    for values in blocks:
        kept.append(values[~np.isnan(values)])
        if (kept[-1] % 1).any() or len(np.unique(kept[-1])) < len(kept[-1]):
            return False
    values = np.concatenate(kept)
    steps = np.diff(values)
    if (steps > 0).all() or (steps < 0).all():
        return True
    # A few ratings can all differ by chance.
    enough = len(values) >= _TIES_EXPECTED or bool(_NUMBERED.fullmatch(_words(name)))
    return enough and len(np.unique(values)) == len(values)
