"""What the report says, what it leaves out, and that a browser shows it."""

import json
import os
import re
import shlex
import shutil
import subprocess
from html import unescape

import gdmkit
import polars as pl
import pytest

from tests.support.pages import Page, Q, sitting

NAMES = {"A": "<b>", "B": "$x^$ & </svg>", "i1": "<script>alert(1)</script>", "g1": '"><i>'}
FRAMES = """<iframe src="report.html" width="1280"></iframe><iframe src="report.html" width="680"></iframe>
<script>onload = () => { document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    text: page.body.innerText,
    injected: page.querySelectorAll("b, i, script").length,
    overflow: Math.max(...[page.documentElement, ...page.querySelectorAll(".scroll")].map(
      box => box.scrollWidth - box.clientWidth)),
    plots: [...page.querySelectorAll("figure svg")].map(plot => plot.getBoundingClientRect().height),
  }))) }</script>"""


@pytest.fixture(scope="module")
def odd_names(tmp_path_factory):
    """A fit with every section, in which one group finds item i0 easy."""
    folder = tmp_path_factory.mktemp("report")
    row = pl.int_range(pl.len())
    responses = sitting().with_columns(
        i0=pl.when(row % 4 == 0).then(1).otherwise("i0"), g=pl.col("g").replace(NAMES), zone=row // 40
    )
    responses.rename(NAMES, strict=False).write_csv(folder / "responses.csv")
    q = Q.with_columns(pl.col("item").replace(NAMES)).rename(NAMES, strict=False)
    gdmkit.fit(folder / "responses.csv", q, group="g", weight="w", out=folder)
    gdmkit.diagnose(folder, folder / "responses.csv", out=folder)
    gdmkit.survey(folder, folder / "responses.csv", zone="zone", out=folder)
    gdmkit.report(folder)
    return folder


def test_ecpe_opens_by_saying_that_one_score_fits_better(data, tmp_path):
    responses, q = data("ecpe")
    gdmkit.fit(responses, q, out=tmp_path)
    gdmkit.diagnose(tmp_path, responses, out=tmp_path)
    page = Page(gdmkit.report(tmp_path))
    assert page.sections == [
        *("findings", "convergence", "mastery", "profiles", "indices", "one-score", "model-fit"),
        *("item-fit", "q-matrix", "person-fit", "parameters", "record"),
    ]
    findings = page.text("findings")
    assert findings.startswith(
        "Findings Concern A 2PL fits better than three skills (BIC 85,540 against 86,064)."
    )
    assert "These skills correlate too highly to be read separately" in findings
    assert "Result Each skill is classified correctly" in findings
    assert "Have experts review E13 and E9." in findings
    assert "ability 0.93 0.92 0.96" in page.text("one-score")
    assert "4 of 4 starts reached this maximum" in page.text("convergence")
    assert str(responses.parent) not in page.source
    assert len(page.source) < 300_000


def test_names_show_as_text(odd_names):
    page = Page(odd_names / "report.html")
    assert not page.tags & {"b", "i", "script"}
    assert all(name in page.text() for name in NAMES.values())


def test_the_page_refers_to_nothing_outside_itself(odd_names):
    page = Page(odd_names / "report.html")
    targets = [v for _, given in page.elements for k, v in given.items() if k.endswith(("href", "src"))]
    targets += re.findall(r"url\((.*?)\)", page.source)
    known = {f"#{given['id']}" for _, given in page.elements if "id" in given}
    assert targets
    assert all(target in known or target.startswith("data:") for target in targets)
    assert not re.search("https?:|@import", re.sub(r'xmlns(:xlink)?="[^"]*"', "", page.source))


def test_dif_and_the_surveys_errors_are_reported(odd_names):
    page = Page(odd_names / "report.html")
    assert "One item behaves differently across groups. By size of effect: i0." in page.text("findings")
    row = pl.read_csv(odd_names / "survey_estimates.csv").row(0, named=True)
    assert "{estimate:.3f} {lower:.3f}–{upper:.3f} {se:.3f}".format(**row) in page.text("survey")


def test_chromium_shows_it_at_desktop_and_print_width(odd_names, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not installed")
    shutil.copy(odd_names / "report.html", tmp_path)
    (frames := tmp_path / "frames.html").write_text(FRAMES)
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
    options += ["--allow-file-access-from-files", "--host-resolver-rules=MAP * ~NOTFOUND"]
    shown = subprocess.run(
        [browser, *options, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", frames.as_uri()],
        capture_output=True,
        encoding="utf-8",
        check=True,
        timeout=120,
    )
    desktop, narrow = json.loads(unescape(re.search(r"<body>(.*)</body>", shown.stdout, re.S)[1]))
    for view in (desktop, narrow):
        assert all(name in view["text"] for name in NAMES.values())
        assert (view["injected"], view["overflow"]) == (0, 0)
        assert len(view["plots"]) == 11
        assert min(view["plots"]) > 80


def test_without_diagnostics_it_names_a_command_that_adds_them(tmp_path, cli):
    responses, out = tmp_path / "my responses.csv", tmp_path / "out"
    sitting().write_csv(responses)
    gdmkit.fit(responses, Q, out=out)
    page = Page(gdmkit.report(out))
    assert not {"model-fit", "item-fit", "person-fit"} & set(page.sections)
    assert "The model's fit has not been checked." in page.text("findings")
    command = shlex.split(unescape(re.search("<pre>gdmkit (.*)</pre>", page.source)[1]))
    assert cli(*command, cwd=tmp_path).returncode == 0
    assert not (out / "report.html").exists()
    assert cli("report", out).stdout == f"Wrote {out / 'report.html'}.\n"
    assert "Two skills fit better than a 2PL" in Page(out / "report.html").text("findings")


def test_a_new_sitting_is_reported_with_its_drift(tmp_path):
    model = gdmkit.fit(sitting(), Q).model
    leaked = sitting(seed=2).with_columns(i4=pl.col("i4") | pl.col("i5"))
    model.score(leaked, out=tmp_path)
    gdmkit.diagnose(model, leaked, out=tmp_path)
    page = Page(gdmkit.report(tmp_path))
    assert "Scoring report" in page.text()
    assert not {"convergence", "parameters"} & set(page.sections)
    assert "One item has drifted from the frozen model. By size of effect: i4." in page.text("findings")


def test_the_results_of_another_model_are_left_out(odd_names, tmp_path):
    folder = shutil.copytree(odd_names, tmp_path / "copy")
    responses = folder / "responses.csv"
    q = Q.with_columns(pl.col("item").replace(NAMES))
    gdmkit.fit(responses, q, se=False, cui=False, out=tmp_path / "other")
    gdmkit.diagnose(tmp_path / "other", responses, irt=False, out=folder)
    gdmkit.survey(tmp_path / "other", responses, zone="zone", out=folder)
    page = Page(gdmkit.report(folder))
    assert not {"model-fit", "survey"} & set(page.sections)
    assert "of another model" in page.text("diagnostics")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("summary.json", "{"),
        ("model_fit.json", "[]"),
        ("survey.json", "{}"),
        ("indices.csv", "a,b\n1,2\n"),
        ("examinees.csv", ""),
    ],
)
def test_a_damaged_folder_is_refused_and_keeps_its_report(odd_names, tmp_path, name, content):
    folder = shutil.copytree(odd_names, tmp_path / "copy")
    (folder / name).write_text(content)
    with pytest.raises(gdmkit.InputError, match=name):
        gdmkit.report(folder)
    assert (folder / "report.html").read_bytes() == (odd_names / "report.html").read_bytes()


def test_what_is_no_result_is_refused(tmp_path):
    for folder, cause in (
        (tmp_path, "no summary.json"),
        (tmp_path / "x", "not a folder"),
        (Q, "from a folder"),
    ):
        with pytest.raises(gdmkit.InputError, match=cause):
            gdmkit.report(folder)
    assert not list(tmp_path.iterdir())
