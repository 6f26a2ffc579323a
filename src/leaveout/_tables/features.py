"""Decide which columns become features, and how."""

from collections import deque
from collections.abc import Sequence

from leaveout._tables.codes import looks_like_code, refuse_codes
from leaveout._tables.identifiers import are_serial, is_id_name, may_be_serial
from leaveout._tables.roles import CATEGORY, DROPPED, ID_LIKE, NUMBER, ColumnForm
from leaveout._tables.scan import Scan
from leaveout._tables.tally import Kind


def read_features(scan: Scan, columns: Sequence[int], target: ColumnForm) -> dict[int, ColumnForm]:
    """Return these columns' forms. Refuse stray cells and codes, the target's among them."""
    forms = {at: _read(at, scan) for at in columns}
    every = {scan.selection.target: target} | forms
    deque(scan.numbers({at: form for at, form in every.items() if form.in_doubt}), 0)
    for at, form in forms.items():
        if form.role == NUMBER and at not in scan.selection.insisted and not form.unit:
            # On its own, X is the variable of a textbook.
            name = form.name.lower() if len(forms) == 1 else form.name
            if _is_serial(at, name, form, scan):
                forms[at] = ColumnForm(form.name, DROPPED, f"{ID_LIKE}: it numbers the rows")
    # Few columns need a second look for codes.
    suspects = {
        at: form
        for at, form in (every | forms).items()
        if form.role == NUMBER and any(map(looks_like_code, scan.range(at)))
    }
    refuse_codes(suspects, scan.numbers(suspects), scan.options.gaps.not_codes, scan.place)
    return forms


def _read(at: int, scan: Scan) -> ColumnForm:
    if at in scan.settled:
        return scan.by_content(at)
    tally, insist = scan.tallies[at], at in scan.selection.insisted
    is_label = is_id_name(tally.name) and tally.whole and tally.n_filled > 0 and not insist
    if is_label or (form := scan.by_content(at)).role == CATEGORY:
        return scan.judge.category(scan.as_labels(at), insist=insist)
    if form.role != DROPPED and tally.low == tally.high and not (insist or form.in_doubt):
        return ColumnForm(tally.name, DROPPED, "constant")
    return form


def _is_serial(at: int, name: str, form: ColumnForm, scan: Scan) -> bool:
    low, high = scan.range(at)
    n_rows = len(scan.outcomes) if at in scan.settled else scan.tallies[at].count(Kind.NUMBER)
    # Rows that were dropped leave holes among the numbers.
    width = max(min(high - low + 1, n_rows), high - low + 1 - scan.dropped.total())
    return (
        low % 1 == high % 1 == 0
        and may_be_serial(name, low, low + width - 1, n_rows)
        and are_serial(name, (values for _, values, _ in scan.numbers({at: form})))
    )
