"""An anchored fit releases drifted anchors, refuses a link that cannot hold, and knows the link's error."""

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.measures.standard_errors.stored import stored_covariance
from polars.testing import assert_frame_equal

from tests.support.files import run
from tests.support.pages import Page
from tests.support.two_years import NEW, OLD, QUICK, finding, moved, sitting, with_items

DRIFTED = sitting(1500, NEW, 0.5, seed=2, shifts={10: 1.2, 11: 1.2})
SOUND = sitting(1500, NEW, 0.5, seed=2)


def anchored(responses, anchor, **options):
    return gdmkit.fit(responses, anchor=anchor, **QUICK | options)


def mean(fit):
    return fit.structure.filter(parameter="mean_theta").row(0, named=True)


def reasons(result):
    return dict(result.anchors.drop_nulls("reason").select("item", "reason").rows())


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    gdmkit.fit(sitting(1000, OLD), model="2pl", out=folder, **QUICK)
    return gdmkit.load(folder)


@pytest.fixture(scope="module")
def sound(old):
    return anchored(SOUND, old)


def test_drifted_anchors_are_released_and_named(old, tmp_path):
    fit = anchored(DRIFTED, old, out=tmp_path)
    assert reasons(fit) == {"i10": "drifted", "i11": "drifted"}
    assert fit.anchors["used"].to_list() == (~fit.anchors["flagged"]).to_list() == [False] * 2 + [True] * 8
    assert (fit.anchors["difference"][:2] > 0.1).all()
    assert mean(fit)["estimate"] == pytest.approx(0.5, abs=2 * mean(fit)["se"])
    assert "Anchored: 8 of 20 items (10 anchors matched, less 2 released for drift)" in str(fit)
    assert set(finding(fit, "anchors_released").subjects) == {"i10", "i11"}

    by_hand = anchored(DRIFTED, old, release="i10:i11")
    assert reasons(by_hand) == {"i10": "released", "i11": "released"}
    assert_frame_equal(by_hand.structure, fit.structure, abs_tol=1e-3)
    assert_frame_equal(by_hand.items, fit.items, abs_tol=5e-3)

    kept = anchored(DRIFTED, old, keep_drifted=True, se=False)
    assert kept.summary.anchors == 10 and mean(kept)["estimate"] > mean(fit)["estimate"] + 0.15
    scored = kept.model.score(DRIFTED[:50], accept_misfit=True)
    assert finding(scored, "drifted_anchors_kept").severity == "concern"
    text = finding(fit, "linked_mean").text
    assert f"is {mean(fit)['estimate']:.3f} (se" in text and f"would be {mean(kept)['estimate']:.3f}" in text

    page = Page(gdmkit.report(tmp_path))
    assert text in page.text("findings") and "i10 drifted, and released" in page.text("link")


def test_sound_anchors_all_stay(sound):
    assert sound.anchors["used"].all() and not sound.summary.warnings


@pytest.mark.parametrize(
    ("options", "draw"),
    [
        ({"model": "3pl"}, {"guess": 0.2}),
        ({"model": "grm"}, {"highest": 2}),
        ({"model": "rasch", "polytomous": "sequential"}, {"highest": 2}),
    ],
)
def test_a_drift_is_found_under_every_link(options, draw):
    old = gdmkit.fit(sitting(1500, range(10, 18), **draw), **options, **QUICK)
    fit = anchored(sitting(1500, range(10, 20), 0.5, seed=8, shifts={12: -1.5}, **draw), old)
    assert reasons(fit) == {"i12": "drifted"}
    assert 0 < mean(fit)["link_se"] < mean(fit)["se"]


def test_different_items_of_one_name_are_refused_unless_the_common_ones_are_listed(old):
    others = np.random.default_rng(0).normal(-0.5, 1.4, 20)
    responses = sitting(1000, OLD, -0.4, seed=4, shifts={j: others[j] for j in OLD if j % 4})
    with pytest.raises(gdmkit.InputError, match=r"Most anchors misfit.*anchor_items"):
        anchored(responses, old)
    assert anchored(responses, old, keep_drifted=True, se=False).summary.anchors == 20
    fit = anchored(responses, old, anchor_items="i00,i04,i08,i12,i16")
    assert fit.summary.anchors == 5 and set(reasons(fit).values()) == {"not_listed"}
    assert mean(fit)["estimate"] == pytest.approx(-0.4, abs=2 * mean(fit)["se"])


def test_a_link_on_few_anchors_must_be_asked_for(old, tmp_path):
    renamed = SOUND.rename({f"i{j}": f"i{j}_v2" for j in range(11, 20)})
    renamed.write_csv(tmp_path / "new.csv")
    for command in ("fit", "check"):
        result = run(command, tmp_path / "new.csv", "--anchor", old._path, "--out", tmp_path / "new")
        assert result.exit_code == 2
        assert "1 anchor ('i10')" in result.stderr and "'i11_v2' and 'i11'" in result.stderr
        assert "'i20'" not in result.stderr
    assert anchored(renamed, old, anchor_items="i10", se=False).summary.anchors == 1
    with pytest.raises(gdmkit.InputError, match=r"Without the drifted 'i10' .* 2 anchors"):
        anchored(DRIFTED, old, release="i11,i14:i19")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"anchor_items": "i10,i11,i03"}, "'i03', which is not among the common items"),
        ({"release": "i99"}, "--release names 'i99'"),
        ({"release": "i00:i19"}, "leave none of the common items"),
        ({"anchor": None, "keep_bank": True}, "--keep-bank is about the items of an anchor"),
    ],
)
def test_refusals(old, options, words):
    with pytest.raises(gdmkit.InputError, match=words):
        gdmkit.fit(SOUND, **{"anchor": old, "model": "2pl"} | options)


def by_refits(old, refit):
    """The link's error of what `refit` gives, from its derivatives in each anchor's parameters."""
    items = [item for item in old._compiled.description.items if "i10" <= item.name <= "i12"]
    here = refit(old)
    slopes = np.column_stack(
        [(refit(moved(old, i.name, name, 2e-3)) - here) / 2e-3 for i in items for name in i.errors.parameters]
    )
    return np.sqrt(np.diag(slopes @ stored_covariance(items) @ slopes.T))


def test_the_error_of_a_linked_mean_is_what_refits_show(old):
    rows = pl.int_range(pl.len())
    responses = SOUND[:800].drop(f"i{j}" for j in range(13, 26)).with_columns(g=rows % 2, w=1 + rows % 3)
    options = {"group": "g", "weight": "w", "keep_drifted": True, "tolerance": 1e-7}
    fit = anchored(responses, old, **options)
    expected = by_refits(
        old, lambda a: anchored(responses, a, se=False, **options).structure["estimate"].to_numpy()
    )
    assert fit.structure["link_se"].to_numpy() == pytest.approx(expected, rel=0.02)

    exact = anchored(responses, with_items(old, lambda _: {"errors": None, "examinees": None}), **options)
    assert exact.structure["link_se"].is_null().all() and finding(exact, "link_error_unknown")
    assert fit.structure["se"].to_numpy() == pytest.approx(
        np.hypot(exact.structure["se"], fit.structure["link_se"])
    )


def test_the_error_of_a_linked_mastery_rate_is_what_refits_show():
    def dina(responses, **options):
        q = pl.DataFrame({"item": responses.columns, "A": 1})
        return gdmkit.fit(responses, q, model="dina", tolerance=1e-7, **QUICK | options)

    old = dina(sitting(500, range(5, 13))).model
    responses = sitting(500, range(10, 15), 0.5, seed=5)
    fit = dina(responses, anchor=old, keep_drifted=True)
    expected = by_refits(
        old, lambda a: dina(responses, anchor=a, keep_drifted=True, se=False).skills["proportion"].to_numpy()
    )
    assert fit.skills["link_se"].to_numpy() == pytest.approx(expected, rel=0.02)
    assert f"mastery rate of A is {fit.skills['proportion'][1]:.3f}" in finding(fit, "linked_mean").text


def test_an_anchor_without_errors_has_those_of_its_sample_size(old, sound):
    fit = anchored(SOUND, with_items(old, lambda _: {"errors": None}))
    assert fit.structure["link_se"].to_numpy() == pytest.approx(
        sound.structure["link_se"].to_numpy(), rel=0.1
    )
    # The old sample's own mean alone has an error of 1 / √n.
    assert mean(fit)["link_se"] > 1000**-0.5


def test_the_bootstrap_gains_the_same_error(old, sound):
    fit = anchored(SOUND, old, bootstrap=3)
    assert_frame_equal(fit.structure[["link_se"]], sound.structure[["link_se"]])
    assert (fit.structure["se"] > fit.structure["link_se"]).all()


def test_a_bank_grows_and_its_error_builds_up(old, sound, tmp_path):
    bank = anchored(SOUND, old, keep_bank=True, out=tmp_path)
    assert_frame_equal(bank.items, sound.items)
    assert_frame_equal(gdmkit.load(tmp_path).items, pl.concat([sound.model.items, old.items[:30]]))
    assert_frame_equal(gdmkit.score(tmp_path, SOUND[:20]).examinees, sound.examinees[:20])
    assert gdmkit.compare(tmp_path, bank).models["log_likelihood"].n_unique() == 1
    assert gdmkit.compare(bank, sound).models["parameters"].to_list() == [22, 22]

    third = sitting(1500, [*range(5), *range(22, 30)], 0.8, seed=6)
    assert anchored(third, tmp_path).summary.anchors == 13
    # The second year's items were calibrated on more examinees, but reach the scale only through the first's.
    chained = anchored(third, sound.model)
    assert mean(chained)["link_se"] > mean(sound)["link_se"]


def test_a_bank_keeps_the_keys_of_its_items():
    def keyed(responses):
        key = pl.DataFrame({"item": responses.columns, "key": "B"})
        return {"responses": responses.select(pl.all().replace_strict({0: "A", 1: "B"})), "key": key}

    first = keyed(sitting(500, range(5, 15)))
    old = gdmkit.fit(**first, model="rasch", se=False)
    bank = gdmkit.fit(**keyed(SOUND[:500, :10]), anchor=old, keep_bank=True, keep_drifted=True, se=False)
    assert bank.model.score(first["responses"]).examinees["points"].equals(old.examinees["points"])


def test_a_large_file_is_tested_on_a_sample(old):
    responses = sitting(3000, range(10, 18), 0.5, seed=7, shifts={13: 1.2}).with_columns(n=20)
    assert reasons(anchored(responses, old, frequency="n", se=False)) == {"i13": "drifted"}


def test_each_fold_of_a_cross_validation_tests_its_anchors(old):
    released, kept = (
        gdmkit.cross_validate(DRIFTED[:, :12], anchor=old, folds=2, starts=1, keep_drifted=keep)
        for keep in (False, True)
    )
    assert released.log_penalty > kept.log_penalty + 0.05
