"""The HTML page: what it says, that its code gives its figure, and how a browser takes it."""

import base64
import html
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from leaveout._cli import main

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
MASS = ["--target", "body_mass_g", "--model", "ridge"]
SEX = ["--target", "sex", "--model", "logistic", "--param", "C=1"]
SCRIPT = "</pre><script>alert(1)</script>"
LABELS = ["<img src=x onerror=alert(1)>", r"$\no{$", "日本語", "{{ 7*7 }}"]
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def report(folder, file, *options):
    assert main([str(file), *options, "--report", str(folder / "report.html")]) == 0
    return (folder / "report.html").read_text(encoding="utf-8")


def inside(page, opening, closing):
    return html.unescape(page.partition(opening)[2].partition(closing)[0])


def chart_texts(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    charts = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
    return {text.text for chart in charts for text in chart.findall(".//{*}text")}


def run_code(page):
    names = {}
    exec(inside(page, "<pre><code>", "</code></pre>"), names)
    return names


@pytest.fixture(scope="module")
def guaranteed(tmp_path_factory):
    options = [*MASS, "--model", "ols", "--y-range", "2000", "7000"]
    return report(tmp_path_factory.mktemp("guaranteed"), PENGUINS, *options)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("odd"), np.random.default_rng(0)
    columns = {
        SCRIPT: np.tile(LABELS, 15),
        "<b>$a$</b>\x1b[31m": rng.normal(size=60) + np.arange(60) % 4,
        "w" * 300: rng.normal(size=60),
        '"><svg onload=alert(1)>': np.arange(60) % 5,
    }
    file = folder / "a&lt;b $x$ 'c'.csv"
    pd.DataFrame(columns).to_csv(file, index=False)
    return report(folder, file, "--target", SCRIPT, "--model", "knn", "--groups", [*columns][-1])


@pytest.mark.parametrize("messy", [False, True])
@pytest.mark.parametrize("options", [MASS, SEX])
def test_the_code_gives_the_figure(tmp_path, options, messy):
    file = PENGUINS
    if messy:
        file = tmp_path / "messy.csv"
        cells = pd.read_csv(PENGUINS).to_csv(sep=";", decimal=",", index=False, na_rep="n/a")
        file.write_text(f"Pingüinos\n\n{cells}", encoding="utf-16", newline="\r\n")
    page = report(tmp_path, file, *options)
    risk = run_code(page)[options[3]].corrected_risk
    expected = f"{risk**0.5:.1f}" if options is MASS else f"{risk:.1%}"
    assert inside(page, '<span id="figure">', "</span>") == expected


def test_influential_rows_name_their_lines_in_the_file(guaranteed):
    rows = re.findall(
        r"<td>(\d+)</td>\s*<td[^>]*>([\d,]+)<", inside(guaranteed, 'id="influence"', "</table>")
    )
    lines = PENGUINS.read_text().splitlines()
    assert len(rows) == 10
    for line, mass in rows:
        assert float(lines[int(line) - 1].split(",")[5]) == float(mass.replace(",", ""))
    names = run_code(guaranteed)
    influence = names[names["comparison"].best].to_frame()["influence"]
    assert int(rows[0][0]) == names["table"].lines[influence.argmax()]


def test_the_guarantee_comes_with_its_assumptions(guaranteed):
    section = inside(guaranteed, 'id="guarantee"', "</section>")
    certificate = run_code(guaranteed)["guarantee"]
    assert all(assumption in section for assumption in certificate.assumptions)
    bound = float(re.search(r"at most ([\d,.]*\d)", section)[1].replace(",", ""))
    assert 0 <= bound - certificate.high**0.5 < 1


def test_the_baseline_alone_has_a_page(tmp_path):
    page = report(tmp_path, PENGUINS, "--target", "species", "--model", "baseline")
    assert {"Adelie", "Chinstrap", "Gentoo"} < chart_texts(page)
    assert "--certify" in inside(page, 'id="guarantee"', "</section>")


def test_users_text_stays_text(odd):
    assert not re.search(r"<script|<svg|<b>\$|<img src=x|\x1b", odd)
    assert inside(odd, "<title>", "</title>") == f"Predicting {SCRIPT} from a&lt;b $x$ 'c'.csv"
    assert set(LABELS[1:]) < chart_texts(odd)
    assert (
        inside(odd, '<span id="figure">', "</span>") == f"{run_code(odd)['knn'].corrected_risk:.1%}"
    )


def test_the_page_does_not_grow_with_the_rows(tmp_path):
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.uniform(size=(100_000, 2)), columns=["x", "$y$"]).to_parquet(
        tmp_path / "big.parquet"
    )
    page = report(tmp_path, tmp_path / "big.parquet", "--target", "$y$", "--model", "ols")
    assert "Observed $y$" in chart_texts(page)
    assert len(page.encode()) < 500_000


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
def test_a_browser_loads_nothing_and_fits_it_to_a_phone(guaranteed, odd, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    events = []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=BROWSER_FLAGS
        )
        tab = browser.new_page(viewport={"width": 375, "height": 700}, offline=True)
        for kind in ("console", "pageerror", "dialog"):
            tab.on(kind, lambda event: events.append(str(event)))
        tab.on("request", lambda request: events.append(request.url))
        for name, page, target in [("a.html", guaranteed, "body_mass_g"), ("b.html", odd, SCRIPT)]:
            file = tmp_path / name
            file.write_text(page, encoding="utf-8")
            events.clear()
            tab.goto(file.as_uri())
            assert tab.inner_text("h1 bdi") == target
            widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert len(widths) >= 4
            assert min(widths) > 0
            assert tab.evaluate("document.documentElement.scrollWidth") <= 375
            assert [event for event in events if not event.startswith("data:")] == [file.as_uri()]
        browser.close()
