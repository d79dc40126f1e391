"""Two forms in full, and the bootstrap of the likelihood ratio."""

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.commands.comparison.compared_fit import compared_fits
from gdmkit.commands.comparison.null_samples import fitted_cohort, null_sample
from gdmkit.data.cohort import sample_of
from polars.testing import assert_frame_equal
from scipy import stats

from tests.support.files import run
from tests.support.pages import ITEMS, Q, sitting
from tests.support.plain_models import Q2, example, fit

HALVES = ITEMS[:6], ITEMS[6:]


def halves(responses, **options):
    return [fit(responses, Q, items=half, model="dina", starts=1, **options) for half in HALVES]


@pytest.fixture(scope="module")
def forms():
    """The skills and the ability of one form, and then those of the other."""
    abilities = [fit(sitting(), items=half, model="2pl", starts=1) for half in HALVES]
    return [result for form in zip(halves(sitting()), abilities, strict=True) for result in form]


def logit(result, skill):
    chances = result.examinees[f"{skill}_probability"].to_numpy()
    return np.log(chances / (1 - chances))


def levels(results, skill):
    return [result.examinees[f"{skill}_level"].to_numpy() for result in results]


def texts(figure):
    return [text.get_text() for axes in figure.axes for text in axes.texts]


def test_an_ability_is_set_against_the_skills_of_another_form(forms, tmp_path):
    comparison = gdmkit.compare(forms[1], forms[2], out=tmp_path)
    expected = [np.corrcoef(forms[1].examinees["theta_mean"], logit(forms[2], k))[0, 1] for k in "AB"]
    assert comparison.correlations["correlation"].to_list() == pytest.approx(expected)
    assert comparison.agreement.is_empty() and comparison.crosstab.is_empty()
    assert texts(comparison.plot()) == [f"r = {r:.2f}" for r in expected]
    assert (tmp_path / "forms.svg").is_file()


def test_skills_and_ability_of_two_forms_are_one_table(forms):
    comparison = gdmkit.compare(*forms, names=["a", "a_irt", "b", "b_irt"])
    measures = [
        [logit(skills, "A"), logit(skills, "B"), ability.examinees["theta_mean"].to_numpy()]
        for skills, ability in (forms[:2], forms[2:])
    ]
    expected = np.corrcoef(*measures)[:3, 3:]
    lines = [" ".join(line.split()) for line in repr(comparison).splitlines()]
    for name, row in zip(("A", "B", "theta"), expected, strict=True):
        assert " ".join([name, *(f"{r:.3f}" for r in row)]) in lines
    assert len(comparison.correlations) == 9
    assert texts(comparison.plot()) == [f"r = {r:.2f}" for r in expected.diagonal()]
    with pytest.raises(gdmkit.InputError, match="two forms, and these are of 1"):
        gdmkit.compare(forms[0], forms[1], forms[0], forms=True)
    with pytest.raises(gdmkit.InputError, match="these are forms"):
        gdmkit.compare(*forms, bootstrap=9)


def test_the_crosstab_counts_examinees_and_mcnemars_test_is_exact(tmp_path):
    responses = sitting(300).with_columns(n=1 + pl.int_range(pl.len()) % 3)
    results = halves(responses, frequency="n")
    comparison = gdmkit.compare(*results, out=tmp_path)
    assert comparison.crosstab.columns == ["skill", "first", "second", "examinees"]
    assert_frame_equal(pl.read_csv(tmp_path / "crosstab.csv"), comparison.crosstab)
    for skill in "AB":
        x, y = levels(results, skill)
        counts = np.bincount(2 * x + y, responses["n"], 4).astype(int)
        assert comparison.crosstab.filter(skill=skill)["examinees"].to_list() == counts.tolist()
        p = comparison.agreement.filter(target=skill)["mcnemar_p"].item()
        assert p == pytest.approx(stats.binomtest(counts[1], counts[1] + counts[2]).pvalue)
    assert comparison.agreement.filter(target="profile")["mcnemar_p"].item() is None


@pytest.mark.parametrize("psu", [None, "school"])
def test_mcnemars_test_allows_for_weights_and_clusters(psu):
    responses = sitting(300).with_columns(school=pl.int_range(pl.len()) // 5)
    results = halves(responses, weight="w", psu=psu)
    changes = responses["w"].to_numpy() * np.subtract(*levels(results, "A"))
    by_unit = changes.reshape(-1, 5 if psu else 1).sum(axis=1)
    p = gdmkit.compare(*results).agreement.filter(target="A")["mcnemar_p"].item()
    assert p == pytest.approx(stats.chi2.sf(by_unit.sum() ** 2 / (by_unit**2).sum(), 1))


def test_too_few_who_took_both_forms_get_no_figures(forms):
    few = forms[2].model.score(sitting().head(9), cui=False)
    with pytest.raises(gdmkit.InputError, match="fewer than 10 examinees"):
        gdmkit.compare(forms[0], few)


def test_the_plots_take_probabilities_and_raw_scores(forms):
    skills, ability, other, _ = forms
    plots = gdmkit.plots

    def r(one, x, another, y):
        return f"r = {np.corrcoef(one.examinees[x], another.examinees[y])[0, 1]:.2f}"

    for scale, figure, of_ability in (
        ("probability", "probability", "theta_mean"),
        ("raw", "percent_correct", "theta_percent_correct"),
    ):
        a, b = f"A_{figure}", f"B_{figure}"
        assert texts(plots.skill_against_skill(skills, scale=scale)) == [r(skills, a, skills, b)]
        assert texts(plots.form_against_form(skills, other, skills="B", scale=scale)) == [
            r(skills, b, other, b)
        ]
        against = plots.skill_against_ability(skills, "A", ability=ability, scale=scale)
        assert texts(against) == [r(ability, of_ability, skills, a)]
    expected = r(skills, "A_percent_correct", skills, "A_probability")
    assert texts(plots.skill_against_score(skills, "A")) == [expected]
    with pytest.raises(gdmkit.InputError, match="no scale 'percent'"):
        plots.skill_against_skill(skills, scale="percent")
    with pytest.raises(gdmkit.InputError, match="one-dimensional IRT"):
        plots.skill_against_ability(skills, ability=other)


def test_a_null_sample_keeps_the_groups_gaps_and_frequencies_and_follows_the_restricted_model():
    truth = example("dina", Q2, priors={"x": [0.7, 0.1, 0.1, 0.1], "y": [0.1, 0.1, 0.1, 0.7]})
    row = pl.int_range(pl.len())
    responses = truth.draw(300).with_columns(i3=pl.when(row % 3 > 0).then("i3"), n=row % 2 * 40)
    options = {"model": "dina", "group": "group", "frequency": "n", "starts": 1}
    small = fit(responses, truth.q_frame, free="i1", **options)
    large = fit(responses, truth.q_frame.reverse(), **options)
    cohorts = list(map(fitted_cohort, compared_fits([small, large], None)))
    freed, common = (sample_of(cohort) for cohort in null_sample(cohorts, np.random.default_rng(1)))
    rows = responses[np.arange(600).repeat(responses["n"])]
    by_slot = freed.scores.dense(0, len(rows), len(freed.compiled.slots)).reshape(len(rows), -1)
    scores = common.scores.dense(0, len(rows), 12).reshape(-1, 12)[:, ::-1]
    assert (scores[:, 1:] == by_slot[:, 1:12]).all()
    assert (scores[:, 0] == by_slot[:, [0, *range(12, by_slot.shape[1])]].min(axis=1)).all()
    assert ((scores[:, 2] == 255) == rows["i3"].is_null().to_numpy()).all()
    fitted = truth.as_reported(small)
    for group in "xy":
        expected = [fitted.priors[group] @ fitted.curves(item, group)[:, 1] for item in ("i1", "i2")]
        assert scores[(rows["group"] == group).to_numpy(), :2].mean(axis=0) == pytest.approx(
            expected, abs=0.02
        )


def test_the_bootstrap_keeps_a_true_hierarchy_and_rejects_a_false_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = example("dina", Q2, priors={"all": [0.3, 0, 0.3, 0.4]})
    truth.draw(500).write_csv("r.csv")
    for name, hierarchy in (("true", "A>B"), ("false", "B>A"), ("free", None)):
        fit("r.csv", truth.q_frame, model="dina", hierarchy=hierarchy, starts=1, out=name)
    assert "--bootstrap" in gdmkit.compare("true", "free").tests["reason"].item()
    assert run("compare", "true", "false", "free", "--bootstrap", 19, "--out", "both").exit_code == 0
    tests = pl.read_csv("both/likelihood_ratio.csv")
    assert tests["p"][0] is None and tests["p"][1] > 0.1 and tests["p"][2] == 1 / 20
    assert tests["p"][1] == gdmkit.compare("true", "free", bootstrap=19, threads=1).tests["p"].item()
    deviances = pl.read_csv("both/models.csv")["deviance"]
    assert tests["statistic"][2] == pytest.approx(deviances[1] - deviances[2])
    (tmp_path / "r.csv").unlink()
    with pytest.raises(gdmkit.InputError, match="needs the responses"):
        gdmkit.compare("true", "free", bootstrap=19)


def test_the_bootstrap_tests_a_number_of_classes_and_says_where_it_makes_no_test():
    responses = example("lca", [[]] * 6, classes=2).draw(300).with_columns(school=pl.int_range(pl.len()) // 5)
    one, two = (fit(responses, items="i1:i6", model="lca", classes=n, starts=2) for n in (2, 3))
    assert 0.1 < gdmkit.compare(one, two, bootstrap=9).tests["p"].item() <= 1
    in_schools = [fit(responses, items="i1:i6", model=name, psu="school") for name in ("rasch", "2pl")]
    comparison = gdmkit.compare(*in_schools, bootstrap=9)
    assert comparison.tests["p"].item() is None and "clusters" in comparison.tests["reason"].item()
    assert [finding.code for finding in comparison.findings] == ["no_bootstrap"]
