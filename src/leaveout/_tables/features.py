"""Decide which columns become features, and how."""

from collections import deque
from collections.abc import Sequence

from leaveout._tables.codes import Ends, looks_like_code, refuse_codes
from leaveout._tables.identifiers import are_serial, is_id_name, may_be_serial
from leaveout._tables.roles import CATEGORY, DROPPED, ID_LIKE, NUMBER, ColumnForm, Judge
from leaveout._tables.scan import Scan
from leaveout._tables.selection import Selection
from leaveout._tables.tally import Kind


def read_features(
    scan: Scan, selection: Selection, columns: Sequence[int], judge: Judge, target: ColumnForm
) -> dict[int, ColumnForm]:
    """Return these columns' forms. Refuse stray cells and codes, the target's among them."""
    forms = {at: _read(at, scan, selection, judge) for at in columns}
    every = {selection.target: target} | forms
    deque(scan.numbers({at: form for at, form in every.items() if form.in_doubt}), 0)
    for at, form in forms.items():
        if form.role == NUMBER and at not in selection.insisted and not form.unit:
            # On its own, X is the variable of a textbook.
            name = form.name.lower() if len(forms) == 1 else form.name
            if _is_serial(at, name, form, scan):
                forms[at] = ColumnForm(form.name, DROPPED, f"{ID_LIKE}: it numbers the rows")
    _check_for_codes(scan, every | forms)
    return forms


def _read(at: int, scan: Scan, selection: Selection, judge: Judge) -> ColumnForm:
    if at in scan.settled:
        return ColumnForm(selection.names[at], NUMBER)
    tally, insist = scan.tallies[at], at in selection.insisted
    is_label = is_id_name(tally.name) and tally.whole and tally.n_filled > 0 and not insist
    if is_label or (form := scan.by_content(at, judge)).role == CATEGORY:
        return judge.category(scan.as_labels(at), insist=insist)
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


def _check_for_codes(scan: Scan, forms: dict[int, ColumnForm]) -> None:
    """Refuse codes for "missing". Few columns need a second look."""
    suspects = {
        at: form
        for at, form in forms.items()
        if form.role == NUMBER and any(looks_like_code(end) for end in scan.range(at))
    }
    ends = {form.name: Ends() for form in suspects.values()}
    for at, values, lines in scan.numbers(suspects):
        ends[suspects[at].name].add(values, lines)
    refuse_codes(ends, {r.name: r.unit for r in suspects.values()}, scan.gaps.not_codes, scan.place)
