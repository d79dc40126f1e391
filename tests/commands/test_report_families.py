"""Each kind of model gets the sections that apply to it, in its own words."""

import re

import gdmkit
import numpy as np
import polars as pl
import pytest

from tests.support.pages import ITEMS, Page, Q, sitting

CASES = {
    "gdina": (
        {"q": Q, "model": "gdina", "hierarchy": "A>B", "max_iterations": 2, "se": False, "cui": False},
        ["Concern The fit has not converged", "The model has 3 profiles.", "They have no intervals"],
    ),
    "levels": (
        {"q": Q, "levels": "-1,0,1"},
        ["The commonest are ", "The numbers are levels, from 0.", "measured by its posterior mean"],
    ),
    "gpcm": (
        {"items": ITEMS, "model": "gpcm", "group": "g"},
        ["2 groups by g", "Means by group", "The scores have a reliability of"],
    ),
    "lca": (
        {"items": ITEMS, "model": "lca", "classes": 3, "starts": 2},
        ["The commonest is class ", "The latent class is right for", "Every RMSD is 0"],
    ),
    "mixture": (
        {"items": ITEMS, "model": "rasch", "classes": 2, "starts": 1},
        ["Rasch model, two classes", "How far the scores can be trusted"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_family_is_reported_in_its_own_terms(case, tmp_path):
    (options, phrases), responses = CASES[case], sitting(top=2 if case in ("levels", "gpcm") else 1)
    gdmkit.fit(responses, out=tmp_path, **options)
    gdmkit.diagnose(tmp_path, responses, out=tmp_path)
    page = Page(gdmkit.report(tmp_path))
    assert [phrase for phrase in phrases if phrase not in page.text()] == []
    assert ("profiles" in page.sections) == ("q-matrix" in page.sections) == ("q" in options)
    assert not re.search(r"\b(nan|None|inf)\b", page.text())


def test_sampling_error_in_srmsr_is_not_called_misfit(tmp_path):
    """Each of 40 items is given to a fifth of the examinees. The diagnostics stand in a folder alone."""
    rng = np.random.default_rng(1)
    scores = (rng.logistic(size=(3000, 40)) < rng.normal(size=(3000, 1))).astype(float)
    scores[rng.random(scores.shape) > 0.2] = np.nan
    model = gdmkit.fit(scores, model="rasch", se=False).model
    fit = gdmkit.diagnose(model, scores, out=tmp_path).model_fit
    assert fit.srmsr == pytest.approx(fit.srmsr_by_chance, rel=0.1)
    assert fit.srmsr > 0.08
    page = Page(gdmkit.report(tmp_path))
    assert "Diagnostic report" in page.text()
    assert re.search("Sound The model fits.*With sampling error taken out", page.text("findings"))


def test_the_size_does_not_grow_with_the_examinees(tmp_path):
    model, sizes = gdmkit.fit(sitting(), Q).model, []
    for examinees in (1000, 100_000):
        model.score(sitting(examinees), cui=False, format="parquet", out=tmp_path)
        sizes.append(gdmkit.report(tmp_path).stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


def test_a_sitting_in_which_nobody_answered_has_a_report(tmp_path):
    blank = sitting(3).with_columns(pl.lit(None, pl.Int8).alias(item) for item in ITEMS)
    gdmkit.fit(sitting(), Q).model.score(blank, out=tmp_path)
    assert "3 rows with no result are left out." in Page(gdmkit.report(tmp_path)).text("findings")
