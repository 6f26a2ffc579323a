"""The command's arguments and their help."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

from leaveout._cli.catalogue import CATALOGUE, CLASSIFICATION, REGRESSION, defaults

_COLUMNS = Group("Columns", sort_key=1)
_MODELS = Group("Models", sort_key=2)
_OUTPUT = Group("Output", sort_key=3)
_FILE = Group("Reading the file (found from the file, unless it leaves doubt)", sort_key=4)

_MODEL_HELP = (
    f"{', '.join(CATALOGUE)}. Repeatable. Default: {', '.join(defaults(REGRESSION))}; for classes "
    f"{', '.join(defaults(CLASSIFICATION))}."
)
Repeated = tuple[str, ...]


def _option(group: Group, value: str, text: str, **more: Any) -> Parameter:
    return Parameter(
        group=group, metavar=value or None, help=text, negative=(), show_default=False, **more
    )


@Parameter(name="*")
@dataclass
class Arguments:
    file: Annotated[
        str,
        Parameter(
            help="CSV or other delimited text (gzipped too), xlsx, a Parquet file or folder, "
            "or - for standard input.",
            allow_leading_hyphen=True,
            group=_COLUMNS,
        ),
    ]
    _: KW_ONLY
    target: Annotated[str, _option(_COLUMNS, "COL", "The column to predict.")]
    features: Annotated[
        Repeated, _option(_COLUMNS, "COL", "Use only this column. Repeat for each.")
    ] = ()
    drop: Annotated[Repeated, _option(_COLUMNS, "COL", "Leave this column out. Repeatable.")] = ()
    groups: Annotated[
        str | None,
        _option(
            _COLUMNS,
            "COL",
            "Hold out together rows that share this column's value. Default: a repeated ID.",
        ),
    ] = None
    category: Annotated[
        Repeated, _option(_COLUMNS, "COL", "Read this column as labels. Repeatable.")
    ] = ()
    task: Annotated[str | None, _option(_COLUMNS, "NAME", "regression or classification.")] = None

    model: Annotated[Repeated, _option(_MODELS, "NAME", _MODEL_HELP)] = ()
    param: Annotated[
        Repeated,
        _option(
            _MODELS,
            "NAME=VALUE",
            "A setting: alpha=1, knn.k=5, or alpha=1,10,100 to tune among those. Repeatable. "
            "What is left out is tuned.",
        ),
    ] = ()
    loss: Annotated[
        str | None,
        _option(
            _MODELS, "NAME", "squared (default), absolute, poisson; zero_one (default), log, brier."
        ),
    ] = None
    folds: Annotated[
        int | None, _option(_MODELS, "K", "Use this many folds, not one for each row or group.")
    ] = None
    y_range: Annotated[
        tuple[float, float] | None,
        _option(_MODELS, "LO HI", "A range that the target cannot leave. Adds a guarantee."),
    ] = None
    certify: Annotated[bool, _option(_MODELS, "", "Add a guarantee for a target of classes.")] = (
        False
    )
    seed: Annotated[
        int | None, _option(_MODELS, "N", "Repeat a guarantee. By default its seed is fresh.")
    ] = None
    scheduler: Annotated[
        str | None,
        _option(_MODELS, "ADDRESS", "A Dask cluster, to make refits and read large Parquet."),
    ] = None

    rows: Annotated[
        str | None,
        _option(_OUTPUT, "OUT.csv", "Write each row's prediction, loss and influence to a CSV."),
    ] = None
    report: Annotated[
        str | None, _option(_OUTPUT, "OUT.html", "Write a self-contained HTML page.")
    ] = None
    json: Annotated[bool, _option(_OUTPUT, "", "Print only JSON.")] = False

    sheet: Annotated[
        str | None, _option(_FILE, "NAME", "A workbook's sheet, by name or number.")
    ] = None
    header_line: Annotated[int | None, _option(_FILE, "N", "The line that holds the names.")] = None
    delimiter: Annotated[str | None, _option(_FILE, "CHAR", "One character, tab or space.")] = None
    encoding: Annotated[str | None, _option(_FILE, "NAME", "Such as utf-8 or cp1252.")] = None
    decimal: Annotated[str | None, _option(_FILE, "MARK", "point or comma: what 1.234 means.")] = (
        None
    )
    date_order: Annotated[
        str | None, _option(_FILE, "ORDER", "dmy, mdy or ymd: what 01/02/03 means.")
    ] = None
    missing: Annotated[
        Repeated,
        _option(
            _FILE,
            "TEXT",
            "Read this as a gap, such as -999. Repeatable.",
            allow_leading_hyphen=True,
        ),
    ] = ()
    not_missing: Annotated[
        Repeated,
        _option(
            _FILE,
            "TEXT",
            "Keep this as a label or a number, such as NA or -999. Repeatable.",
            allow_leading_hyphen=True,
        ),
    ] = ()
    keep_case: Annotated[
        bool, _option(_FILE, "", "Keep apart labels that differ only in letter case.")
    ] = False
