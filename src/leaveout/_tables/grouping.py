"""Which rows belong together: by the column that the user named, or by a repeated identifier."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from leaveout._tables.cells import distinct, standard
from leaveout._tables.identifiers import claim_to_group, may_identify
from leaveout._tables.names import counted
from leaveout._tables.scan import Scan
from leaveout._tables.tally import Kind
from leaveout._types import Ints


@dataclass(frozen=True)
class Grouping:
    """The position of the column that gives the groups, and each row's group as a number from 0."""

    column: int
    groups: Ints
    detail: str


def read_groups(scan: Scan) -> Grouping | None:
    """Return the groups, if there are any."""
    selection = scan.selection
    if (at := selection.groups) is None:
        # To name an identifier in an option is to say what becomes of it.
        named = {selection.target, *selection.insisted, *selection.dropped, *selection.placing}
        return by_identifier(scan, set(range(len(selection.names))) - named)
    groups, labels = _labelled(at, scan)
    scan.refuse_gaps(at, "groups", groups < 0)
    also = "; also a feature" * (at in selection.candidates)
    return Grouping(at, groups, f"{len(labels):,} groups{also}")


def by_identifier(scan: Scan, columns: set[int]) -> Grouping | None:
    """Return the groups of the repeated identifier among `columns`, if there is one."""
    claims = []
    for at in sorted(columns):
        name, tally = scan.selection.names[at], scan.tallies.get(at)
        if tally and Kind.DATE in tally.kinds:
            continue
        spellings = list(tally.spellings or ()) if tally and Kind.WORD in tally.kinds else []
        if may_identify(name, spellings):
            groups, labels = _labelled(at, scan)
            if rank := claim_to_group(name, groups[groups >= 0], labels):
                claims.append((rank, at, groups))
    if not claims:
        return None
    (_, n_groups), at, groups = min(claims, key=lambda claim: claim[:2])
    detail = f"a repeated identifier: {n_groups:,} groups"
    if n_missing := int((groups < 0).sum()):
        groups[groups < 0] = n_groups + np.arange(n_missing)
        detail += f", and {counted(n_missing, 'row')} without one, each on its own"
    return Grouping(at, groups, detail)


def _labelled(at: int, scan: Scan) -> tuple[Ints, list[str]]:
    """Return each row's place among a column's labels (-1 for a gap), and those labels in order."""
    texts, which = distinct(scan.column(at))
    keys = pc.if_else(
        scan.options.gaps.anywhere(standard(texts)), None, scan.options.label_keys(texts)
    )
    labels = pc.unique(keys.drop_null()).sort()
    places = pc.index_in(keys, labels).fill_null(-1).to_numpy().astype(np.intp)
    return places[which], labels.to_pylist()
