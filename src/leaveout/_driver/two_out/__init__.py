"""Leave-two-out: the error bar, nesting and stability all ask what a second split changes."""

from contextlib import suppress

from leaveout._driver.study import Study
from leaveout._driver.two_out.neighbours import NeighbourTwoOut
from leaveout._driver.two_out.quick import QuickTwoOut
from leaveout._driver.two_out.sets import TwoOut


def two_out(study: Study, candidate: int) -> TwoOut:
    """The cheapest strategy that the candidate's engine offers."""
    engine, local = study.engine(candidate)
    if study.data.splits.by_row and study.data.n_rows > 2:
        # Two rows fewer may be too few, which each use of the plain strategy reports.
        with suppress(ValueError):
            if engine.neighbour_pairs(local) is not None:
                return NeighbourTwoOut(study)
            if engine.pairs(engine.design.head.positions[:1], local) is not None:
                return QuickTwoOut(study)
    return TwoOut(study)
