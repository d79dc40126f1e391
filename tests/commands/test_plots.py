"""The plots draw the figures of the tables."""

import subprocess
import sys

import gdmkit
import numpy as np
import polars as pl
import pytest

from tests.support.pages import ITEMS, Q, sitting


@pytest.fixture(scope="module")
def fit():
    """Item i2 needs both skills, and its Q row names only A."""
    return gdmkit.fit(sitting(), Q.with_columns(B=pl.col("B") * (pl.col("item") != "i2")))


@pytest.fixture(scope="module")
def checks(fit):
    return gdmkit.diagnose(fit.model, sitting())


def texts(figure):
    return [text.get_text() for axes in figure.axes for text in axes.texts]


def test_every_export_is_reachable_and_only_the_plots_load_matplotlib():
    script = "import sys, gdmkit; from gdmkit import *; print('matplotlib' in sys.modules); "
    script += "gdmkit.plots.mastery; print('matplotlib' in sys.modules, 'matplotlib.pyplot' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\nTrue False\n"


def test_mastery_has_the_rates_and_their_intervals(fit, tmp_path):
    masters = fit.skills.filter(level=1)
    fit.write(tmp_path)
    for result in (fit, tmp_path):
        (axes,) = gdmkit.plots.mastery(result).axes
        np.testing.assert_allclose(axes.lines[0].get_xdata(), masters["proportion"], rtol=1e-5)
        widths = [np.ptp(segment[:, 0]) for segment in axes.collections[0].get_segments()]
        np.testing.assert_allclose(widths, 2 * 1.96 * masters["se"], rtol=1e-4)


def test_profiles_accuracy_certainty_and_convergence(fit):
    bars = gdmkit.plots.profiles(fit, most=3).axes[1].containers[0]
    np.testing.assert_allclose(bars.datavalues, fit.profiles["probability"].sort(descending=True)[:3])
    dots = gdmkit.plots.accuracy(fit).axes[0].lines[0].get_xdata()
    assert set(dots) == set(fit.indices.filter(index="accuracy", method="corrected")["estimate"])
    shares = gdmkit.plots.certainty(fit, "B").axes[0].patches[0].get_data().values
    assert shares[10:].sum() == pytest.approx((fit.examinees["B_probability"] >= 0.5).mean())
    gaps = 10 ** gdmkit.plots.convergence(fit).axes[0].lines[0].get_ydata()
    assert gaps[0] == pytest.approx(fit.summary.log_likelihood - fit.summary.trace[0], abs=0.01)


def test_the_clouds_give_their_correlations(fit, checks):
    among, *with_ability = (f"r = {r:.2f}" for r in checks.skill_correlations["correlation"])
    assert texts(gdmkit.plots.skill_against_skill(fit)) == [among]
    assert texts(gdmkit.plots.skill_against_skill(checks)) == [among]
    assert texts(gdmkit.plots.skill_against_ability(checks)) == with_ability
    assert texts(gdmkit.plots.form_against_form(fit, fit)) == ["r = 1.00"] * 2


def test_the_worst_item_shows_the_skill_that_its_row_lacks(checks):
    figure = gdmkit.plots.item_fit(checks)
    expected, having, lacking = (line.get_ydata() for line in figure.axes[0].lines)
    assert (figure.axes[0].get_title("left"), texts(figure)[0]) == ("i2", "△ with, ▽ without B")
    np.testing.assert_allclose(expected, checks.item_cells.filter(item="i2")["expected"])
    assert (having - lacking > 0.2).all()
    assert texts(gdmkit.plots.item_quality(checks))[0] == "i2"


def test_a_figure_is_saved_and_shows_in_a_notebook(fit, tmp_path):
    figure = gdmkit.plots.mastery(fit)
    assert figure._repr_png_().startswith(b"\x89PNG")
    for suffix, start in (("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF")):
        gdmkit.plots.save(figure, tmp_path / f"plot.{suffix}")
        assert (tmp_path / f"plot.{suffix}").read_bytes().startswith(start)


def test_a_plot_that_does_not_apply_says_why(fit, checks, tmp_path):
    trait, plots = gdmkit.fit(sitting(), items=ITEMS, model="rasch", se=False), gdmkit.plots
    for plot, arguments, cause in (
        (plots.mastery, [trait], "use `means`"),
        (plots.means, [fit], "use `mastery`"),
        (plots.skill_against_skill, [trait], "two skills"),
        (plots.skill_against_ability, [fit], "gdmkit diagnose"),
        (plots.certainty, [fit, ["C"]], "no skill 'C'"),
        (plots.item_fit, [checks, ["x"]], "no item 'x'"),
        (plots.mastery, [Q], "not a DataFrame"),
        (plots.save, [None, tmp_path / "plot.gif"], ".svg, .png or .pdf"),
    ):
        with pytest.raises(gdmkit.InputError, match=cause):
            plot(*arguments)
