"""The command's arguments and their help. One named as a keyword of `read_table` goes to it."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated

from cyclopts import Group, Parameter

from leaveout._cli.catalogue import CATALOGUE, CLASSIFICATION, REGRESSION, defaults
from leaveout._report.scores import SCORES


def _option(group: Group, value: str | None, text: str, *, hyphen: bool = False) -> Parameter:
    """`value` is what the help calls the option's value, which with `hyphen` may start with one."""
    return Parameter(group=group, metavar=value, help=text, allow_leading_hyphen=hyphen)


_columns = partial(_option, Group("Columns", sort_key=1))
_models = partial(_option, Group("Models", sort_key=2))
_output = partial(_option, Group("Output", sort_key=3))
_file = partial(
    _option, Group("Reading the file (found from the file, unless it leaves doubt)", sort_key=4)
)

_FILE_HELP = (
    "CSV or other delimited text (gzipped too), xlsx, a Parquet file or folder, or - for standard "
    "input."
)
_GROUPS_HELP = "Hold out together rows that share this column's value. Default: a repeated ID."
_GAP_HELP = "With --time, train only on rows more than this before. In days for dates."
_BUFFER_HELP = "Hold out with each row all that are this near. In km for latitude and longitude."
_MODEL_HELP = (
    f"{', '.join(CATALOGUE)}. Repeatable. Default: {', '.join(defaults(REGRESSION))}, and pls on "
    f"wide tables; for classes {', '.join(defaults(CLASSIFICATION))}."
)
_PARAM_HELP = (
    "A setting: alpha=1, knn.k=5, or alpha=1,10,100 to tune among those. Repeatable. What is left "
    "out is tuned."
)
_LOSS_HELP = "squared (default), absolute, poisson; zero_one (default), log, brier."
_OUT_HELP = "The predictions, as CSV or xlsx. Without --predict, of the rows that have no target."
_SCORE_HELP = f"Rank the models by this: {'; '.join(map(', '.join, SCORES.values()))}."
_LOG_HELP = "Fit the logarithm of the target. Errors stay in the target's units."
_POSITIVE_HELP = "The class that sensitivity is about. Default: yes, 1 or the like, or the rarer."
Repeated = tuple[str, ...]


@Parameter(name="*", negative=(), show_default=False)
@dataclass
class Arguments:
    file: Annotated[str, _columns(None, _FILE_HELP, hyphen=True)]
    _: KW_ONLY
    target: Annotated[str, _columns("COL", "The column to predict.")]
    features: Annotated[Repeated, _columns("COL", "Use only these: a,b. Repeatable.")] = ()
    drop: Annotated[Repeated, _columns("COL", "Leave these out: a,b. Repeatable.")] = ()
    groups: Annotated[str | None, _columns("COL", _GROUPS_HELP)] = None
    time: Annotated[str | None, _columns("COL", "Predict each row from earlier ones only.")] = None
    gap: Annotated[float | None, _columns("N", _GAP_HELP)] = None
    coordinates: Annotated[
        tuple[str, str] | None, _columns("COL COL", "Each row's place, for --buffer.")
    ] = None
    buffer: Annotated[float | None, _columns("RADIUS", _BUFFER_HELP)] = None
    category: Annotated[Repeated, _columns("COL", "Read this column as labels. Repeatable.")] = ()
    task: Annotated[str | None, _columns("NAME", "regression or classification.")] = None

    model: Annotated[Repeated, _models("NAME", _MODEL_HELP)] = ()
    param: Annotated[Repeated, _models("NAME=VALUE", _PARAM_HELP)] = ()
    loss: Annotated[str | None, _models("NAME", _LOSS_HELP)] = None
    score: Annotated[str | None, _models("NAME", _SCORE_HELP)] = None
    positive: Annotated[str | None, _models("CLASS", _POSITIVE_HELP, hyphen=True)] = None
    log_target: Annotated[bool, _models(None, _LOG_HELP)] = False
    folds: Annotated[
        int | None, _models("K", "Use this many folds, not one for each row or group.")
    ] = None
    permutations: Annotated[
        int | None, _models("N", "Test for chance, by shuffling the target this many times.")
    ] = None
    y_range: Annotated[
        tuple[float, float] | None,
        _models("LO HI", "A range that the target cannot leave. Adds a guarantee."),
    ] = None
    certify: Annotated[bool, _models(None, "Add a guarantee for a target of classes.")] = False
    seed: Annotated[
        int | None, _models("N", "Repeat a guarantee. By default its seed is fresh.")
    ] = None
    scheduler: Annotated[
        str | None, _models("ADDRESS", "A Dask cluster, to make refits and read large Parquet.")
    ] = None

    predict: Annotated[
        str | None, _output("NEW", "Predict this file's rows with the best model.", hyphen=True)
    ] = None
    predict_sheet: Annotated[str | None, _output("NAME", "The sheet of NEW to predict.")] = None
    out: Annotated[str | None, _output("OUT.csv", _OUT_HELP)] = None
    rows: Annotated[
        str | None, _output("OUT.csv", "Each row's held-out prediction and loss, as CSV or xlsx.")
    ] = None
    report: Annotated[str | None, _output("OUT.html", "Write a self-contained HTML page.")] = None
    json: Annotated[bool, _output(None, "Print only JSON.")] = False

    sheet: Annotated[str | None, _file("NAME", "A workbook's sheet, by name or number.")] = None
    header_line: Annotated[int | None, _file("N", "The line that holds the names.")] = None
    delimiter: Annotated[str | None, _file("CHAR", "One character, tab or space.")] = None
    encoding: Annotated[str | None, _file("NAME", "Such as utf-8 or cp1252.")] = None
    decimal: Annotated[str | None, _file("MARK", "point or comma: what 1.234 means.")] = None
    date_order: Annotated[str | None, _file("ORDER", "dmy, mdy or ymd: what 01/02/03 means.")] = (
        None
    )
    missing: Annotated[
        Repeated, _file("TEXT", "Read this as a gap, such as -999. Repeatable.", hyphen=True)
    ] = ()
    not_missing: Annotated[
        Repeated,
        _file("TEXT", "Keep this as a value, such as NA or -999. Repeatable.", hyphen=True),
    ] = ()
    keep_case: Annotated[
        bool, _file(None, "Keep apart labels that differ only in letter case.")
    ] = False

    @property
    def wants_guarantee(self) -> bool:
        return self.y_range is not None or self.certify
