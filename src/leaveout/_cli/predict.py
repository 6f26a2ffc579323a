"""`--predict` and `--out`: new rows, read before the work starts, and the best model's answers."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from leaveout._cli.arguments import Arguments
from leaveout._cli.catalogue import REGRESSION
from leaveout._cli.flags import row_flags
from leaveout._cli.recipe import Call, Named, Script, without_home
from leaveout._cli.spreadsheet import check_fits_sheet, is_workbook, write_columns
from leaveout._report.content import Analysis
from leaveout._tables.names import counted, key, listing, quote
from leaveout._tables.roles import NUMBER
from leaveout._tables.schema import NewRows

_PLAIN_NUMBER = r"(-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?)?"


@dataclass(frozen=True, eq=False)
class Predicted:
    """New rows, the columns that are added to them, and what the summary says of those."""

    rows: NewRows
    added: dict[str, Any]
    sentences: list[str]


def read_new_rows(arguments: Arguments, table: Named, script: Script) -> Named | None:
    if arguments.out is None:
        return None
    schema, file = table.attribute("schema"), arguments.predict or arguments.file
    try:
        if arguments.predict is None:
            new = schema.method("without_target", without_home(file))
        else:
            new = _read(schema, without_home(file), arguments)
    except ValueError as error:
        raise ValueError(f"In the rows to predict ({file}): {error}") from error
    if not len(cells := new.value.cells):
        raise ValueError(
            f"Every row has a value for {quote(table.value.target)}, so --out has none to predict. "
            "Give new rows with --predict, or write the held-out predictions with --rows."
        )
    if is_workbook(arguments.out):
        check_fits_sheet(*cells.shape, max(column.str.len().max() for _, column in cells.items()))
    return script.assign("new", new)


def _read(schema: Named, file: str, arguments: Arguments) -> Named:
    def given(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(arguments, name))}

    options = given("encoding", "decimal", "date_order")
    if arguments.predict_sheet is not None:
        options["sheet"] = arguments.predict_sheet
    if (layout := given("delimiter", "header_line")) and Path(file).expanduser().is_file():
        with suppress(ValueError):  # They describe the first file, and perhaps this one.
            return schema.method("read", file, **options, **layout)
    return schema.method("read", file, **options)


def predict(analysis: Analysis, model: Call, new: Named, script: Script) -> Predicted:
    """`model` is the best one with its chosen settings, for the script to show."""
    best, table, rows, X = analysis.best, analysis.table, new.value, new.attribute("X")
    script.add("")
    script.assign("best", model)
    script.add("# These predictions are those of best.fit(X, y).predict(new.X).")
    fitted = script.assign("predictor", Named(best.name, best.result).method("predictor"))
    added = {"prediction": script.assign("predictions", fitted.method("predict", X)).value}
    if table.task == REGRESSION:
        ends = script.assign("low, high", fitted.method("predict_interval", X)).value
        added |= ends._asdict()
        added = {name: np.where(np.isinf(part), np.nan, part) for name, part in added.items()}
    elif hasattr(fitted.value, "predict_proba"):
        shares = script.assign("probabilities", fitted.method("predict_proba", X)).value
        added |= {f"probability_{c}": shares[:, j] for j, c in enumerate(fitted.value.classes_)}
    added["flags"] = row_flags(table, rows)

    taken, names = set(map(key, rows.cells.columns)), {}
    for name in added:
        free = (f"{name}_{n}" for n in count(2) if key(f"{name}_{n}") not in taken)
        names[name] = next(free) if key(name) in taken else name
    sentences = [
        f"{counted(len(rows.lines), 'row')} predicted by {best.name}, fitted on all "
        f"{analysis.n_rows:,} known rows.",
        *_sentences(rows, added, {name: quote(shown) for name, shown in names.items()}),
    ]
    return Predicted(rows, {names[name]: added[name] for name in added}, sentences)


def _sentences(rows: NewRows, added: dict[str, Any], shown: dict[str, str]) -> list[str]:
    words = []
    if "low" in added:
        ends = f"{shown['low']} and {shown['high']}"
        words.append(
            f"{ends} are empty: a 90% interval needs at least 9 held-out rows."
            if np.isnan(added["low"]).all()
            else f"About 90% of rows like the known ones lie between {ends}."
        )
    if len(flagged := rows.lines[pd.notna(added["flags"])]):
        words.append(
            f"Trust less the {counted(len(flagged), 'row')} unlike the known ones "
            f"({rows.place}{'s' * (len(flagged) > 1)} {listing(flagged, 5)}). "
            f"The column {shown['flags']} says why."
        )
    if renamed := [new for name, new in shown.items() if new != quote(name)]:
        words.append(f"The file's own columns keep their names, hence {listing(renamed)}.")
    if skipped := [f"{n:,} ({sort})" for sort, n in rows.dropped_rows.items()]:
        words.append(f"Rows that are not data were skipped: {listing(skipped)}.")
    return [*words, *rows.remarks]


def write_predictions(name: str | None, analysis: Analysis, file: BinaryIO) -> None:
    own, added = analysis.predicted.rows.cells.items(), analysis.predicted.added.items()
    if is_workbook(name):
        X, forms = analysis.predicted.rows.X, analysis.table.schema.features.values()
        numbers = {key(form.name): X[form.name].to_numpy() for form in forms if form.role == NUMBER}
        own = [(column, _typed(cells, numbers.get(key(column)))) for column, cells in own]
    write_columns(name, [*own, *added], file)


def _typed(cells: pd.Series, as_read: np.ndarray | None) -> Any:
    """Return a column as numbers, if that loses no unit, no word for a gap and no code's zeros."""
    bare = cells.str.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
    if as_read is not None and ((cells == "") | (bare & ~np.isnan(as_read))).all():
        return as_read
    return pd.to_numeric(cells) if cells.str.fullmatch(_PLAIN_NUMBER).all() else cells
