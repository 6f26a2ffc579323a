"""The manual is true: its code runs and prints what it shows, and its lists are complete."""

import ast
import contextlib
import doctest
import inspect
import io
import pkgutil
import re
import shutil
import textwrap
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import leaveout as lo
from leaveout._data.stream import Part, Stream

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PACKAGE = Path(lo.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text("utf-8")
    for path in sorted(PACKAGE.rglob("*.py"))
}
EXAMPLE = re.compile(
    r"^ *```python\n(?P<code>.*?)^ *```$(?:\s*^ *```text\n(?P<output>.*?)^ *```$)?",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Example:
    """A Python block that starts at `line`, and the text block straight after it, if any."""

    line: int
    code: str
    output: str | None

    def run(self, page, namespace):
        """What the code prints. Padding makes a traceback give the page's own line numbers."""
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile("\n" * self.line + self.code, str(page), "exec"), namespace)
        return trimmed(printed.getvalue())


def trimmed(text):
    return "\n".join(line.rstrip() for line in text.rstrip().splitlines())


def examples(text):
    return [
        Example(
            text.count("\n", 0, found.start()) + 1,
            textwrap.dedent(found["code"]),
            None if found["output"] is None else trimmed(undented(found)),
        )
        for found in EXAMPLE.finditer(text)
    ]


def undented(found):
    """The output without the fence's indent, but with its own, as in a printed data frame."""
    return re.sub(rf"(?m)^ {{{found[0].index('`')}}}", "", found["output"])


def manual(name):
    return (DOCS / name).read_text("utf-8")


PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text("utf-8")],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_a_page_prints_what_it_shows(page, tmp_path, monkeypatch):
    # A stand-in for the repository's root, so that no page writes into the real one.
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    assert len(examples(text)) == text.count("```python")
    for example in examples(text):
        if "Cluster(" in example.code:
            assert 'host="127.0.0.1"' in example.code
            assert "dashboard_address=None" in example.code
        printed = example.run(page, namespace)
        if example.output is not None:
            assert printed == example.output, f"the block at line {example.line}"


def test_only_a_text_block_straight_after_code_is_its_output():
    code, text = "```python\nprint(1)\n```\n\n", "```text\n 1\n```\n\n"
    found = examples(code + text + code + "Words.\n\n" + text + textwrap.indent(code + text, "  "))
    assert [example.output for example in found] == [" 1", None, " 1"]
    assert {example.code for example in found} == {"print(1)\n"}


@pytest.mark.parametrize("name", [name for name, source in SOURCES.items() if ">>> " in source])
def test_docstring_examples(name):
    module = import_module(name.removesuffix(".__init__"))
    # A class that is stored under its public name does not seem to belong to its own module.
    owned = (name for name in vars(module) if f"class {name}(" in inspect.getsource(module))
    module.__test__ = {name: getattr(module, name) for name in owned}
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


def note_codes(source):
    """The codes given to `Note` or `Engine.note`: as text, or as the keys of a table."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "_MESSAGES":
            yield from (key.value for key in node.value.keys)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and re.fullmatch(r"Note|.*\.note", ast.unparse(node.func)):
            code, message = node.args
            if isinstance(code, ast.Constant):
                yield code.value
            elif ast.unparse(message) != "self.messages[code]":
                passed_on = r"Note\(code, message\)|.*\.note\(note.code, note.message\)"
                assert re.fullmatch(passed_on, ast.unparse(node)), "this note's code cannot be read"


def test_the_glossary_lists_exactly_the_notes_in_the_source():
    listed = re.findall(r"(?m)^\| `(\w+)` \|", manual("notes.md"))
    assert sorted(listed) == sorted(
        {code for text in SOURCES.values() for code in note_codes(text)}
    )


def test_the_reference_has_every_public_name():
    shown = [pkgutil.resolve_name(path) for path in re.findall(r"(?m)^::: (\S+)", manual("api.md"))]
    assert [name for name in lo.__all__ if getattr(lo, name) not in shown] == []


def test_the_navigation_has_every_page():
    listed = re.findall(r"(?m) (\S+\.md)$", (ROOT / "mkdocs.yml").read_text("utf-8"))
    assert sorted(listed) == sorted(page.relative_to(DOCS).as_posix() for page in PAGES[1:])


def test_the_table_of_passes():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60_000, 4)), rng.random(60_000)
    X[:, 3] = rng.integers(3, size=len(X))
    gappy, late, collinear = X.copy(), X.copy(), X[:, [0, 0, 1]]
    gappy[::10, 0] = late[-1, 0] = np.nan
    one_hot = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), [3]), remainder=StandardScaler()
    )

    def passes(job, rows, *steps, alpha=100):
        batches = []

        def read():
            for batch in np.array_split(rows, 10):
                batches.append(batch)
                yield batch

        job(make_pipeline(*steps, Ridge(alpha)), Stream([Part(len(rows), read)]))
        return len(batches) // 10  # The first batch is read once more, to see the columns.

    def loo(model, stream):
        lo.loo(model, stream, y).confidence_interval()

    def tune(model, stream):
        lo.tune(model, {"ridge__alpha": np.geomspace(1, 1000, 50)}, stream, y)

    def certify(model, stream):
        lo.certify(model, stream, y, y_range=(0, 1))

    plain = passes(loo, X)
    counted = {
        "`loo`, with its error bar and notes": plain,
        "`tune`, 50 alphas, with `best_estimator`": passes(tune, X),
        "`certify`": passes(certify, X),
        "`StandardScaler`": max(
            passes(job, X, StandardScaler()) - passes(job, X) for job in (loo, certify)
        ),
        "Gaps to impute": passes(loo, gappy, SimpleImputer()) - plain,
        "A column whose first gap is after row 5,000": passes(loo, late, SimpleImputer()) - plain,
        "One-hot encoding": passes(loo, X, one_hot) - plain,
        "A constant imputer": passes(loo, gappy, SimpleImputer(strategy="constant")) - plain,
        "Collinear columns with a small alpha": passes(loo, collinear, alpha=1e-8) - plain,
    }
    groups = np.arange(len(y)) % 5
    folds = passes(lambda model, rows: lo.loo(model, rows, y, groups=groups), X)
    grid = {"ridge__alpha": [1, 100]}
    nested = passes(lambda model, rows: lo.tune(model, grid, rows, y, groups=groups).nested(), X)
    assert f"| {folds} for `loo`, and {nested - folds} more for" in manual("large-data.md")
    table = re.findall(r"(?m)^\| ([^|]+) \| \+?(\d) \|", manual("large-data.md"))
    assert {job: int(count) for job, count in table} == counted
