"""`link` gives plink's constants, finds a known line under every link, and tests its anchors."""

import json

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.measures.standard_errors.stored import stored_covariance

from tests.support.files import run
from tests.support.two_years import NEW, OLD, QUICK, finding, moved, sitting, with_items

METHODS = ["mean-mean", "mean-sigma", "haebara", "stocking-lord"]
LATER = sitting(1500, NEW, 0.5, seed=2, shifts={10: 1.2, 11: 1.2})


@pytest.fixture(scope="module")
def years(tmp_path_factory):
    folder = tmp_path_factory.mktemp("years")
    gdmkit.fit(LATER, model="2pl", out=folder / "new", **QUICK)
    gdmkit.fit(sitting(1000, OLD), model="2pl", out=folder / "old", **QUICK)
    return gdmkit.load(folder / "new"), gdmkit.load(folder / "old")


def line(link):
    return np.array([link.summary.slope, link.summary.intercept])


@pytest.mark.parametrize("name", ["austwn", "pirls"])
def test_the_constants_are_plinks(shared, name):
    folder = shared / "reference" / "more"
    rows = pl.read_csv(folder / f"{name}_linking.csv").drop_nulls("plink_A").rows(named=True)
    new, base = (
        gdmkit.build(pl.read_csv(folder / f"{name}_linking_{rows[0][role].lower()}.csv").drop("^b(_.)?$"))
        for role in ("new", "base")
    )
    assert len(rows) == 4
    for row in rows:
        link = gdmkit.link(new, base, method=row["method"].replace("_", "-"), keep_drifted=True)
        assert line(link) == pytest.approx([row["plink_A"], row["plink_B"]], abs=1e-5)
    assert link.summary.slope_se is None and link.summary.intercept_se is None
    assert len(finding(link, "anchors_untested").subjects) == link.summary.anchors


@pytest.mark.parametrize(
    ("options", "highest"),
    [
        ({"model": "3pl"}, 1),
        ({"model": "gpcm"}, 3),
        ({"model": "grm"}, 3),
        ({"model": "pcm"}, 2),
        ({"model": "2pl", "polytomous": "sequential"}, 2),
    ],
)
def test_a_known_line_is_found_and_rescales_every_examinee(options, highest):
    responses = sitting(300, range(6), highest=highest)
    fit = gdmkit.fit(responses, se=False, **options, **QUICK)
    slope, intercept = 1 if options["model"] == "pcm" else 1.3, -0.6

    def on_the_line(item):
        (values,) = item.parameters
        changed = {name: v / slope if name.startswith("slope") else v for name, v in values.items()}
        for name in (name for name in values if name.startswith("intercept")):
            score = name.removeprefix("intercept")
            rise = changed.get(f"slope_theta{score}") or changed["slope_theta"]
            changed[name] -= intercept * rise * (int(score[1:]) if item.model in ("gpcm", "pcm") else 1)
        return {"parameters": [changed]}

    base = with_items(fit.model, on_the_line)
    for method in METHODS:
        link = gdmkit.link(fit, base, method=method)
        assert line(link) == pytest.approx([slope, intercept], abs=1e-7)
    assert link.model.items["estimate"].to_numpy() == pytest.approx(
        base.items["estimate"].to_numpy(), abs=1e-6
    )
    scores = link.model.score(responses).examinees
    assert scores["theta_mean"].to_numpy() == pytest.approx(
        slope * fit.examinees["theta_mean"].to_numpy() + intercept, abs=1e-6
    )


def test_a_slope_of_a_groups_own_moves_with_the_scale(years):
    responses = LATER.with_columns(g=pl.int_range(pl.len()) % 2)
    fit = gdmkit.fit(
        responses, model="2pl", group="g", free={"items": ["i25"], "parameter": "slope*"}, **QUICK
    )
    link = gdmkit.link(fit, years[1])
    expected = link.summary.slope * fit.examinees["theta_mean"].to_numpy() + link.summary.intercept
    assert link.model.score(responses).examinees["theta_mean"].to_numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_the_errors_are_those_of_the_delta_method(years, method):
    def linked(models):
        return gdmkit.link(*models, method=method, anchor_items="i13:i15", keep_drifted=True)

    here = linked(years)
    covariance = 0
    for at, model in enumerate(years):
        items = [item for item in model._compiled.description.items if "i13" <= item.name <= "i15"]
        others = (moved(model, item.name, name, 1e-4) for item in items for name in item.errors.parameters)
        lines = [line(linked([*years[:at], other, *years[at + 1 :]])) for other in others]
        slopes = (np.array(lines) - line(here)).T / 1e-4
        covariance += slopes @ stored_covariance(items) @ slopes.T
    errors = [here.summary.slope_se, here.summary.intercept_se]
    # The curves' methods leave out a term in the gaps, which vanish if the anchors hold.
    assert errors == pytest.approx(np.sqrt(covariance.diagonal()), rel=0.002 if "mean" in method else 0.1)


def test_the_command_releases_drifted_anchors_and_repeats(years, tmp_path):
    new, old = (model._path for model in years)
    result = run("link", new, old, "--keep-bank", "--out", tmp_path)
    assert result.exit_code == 0 and "Anchored: 8 of 20 items" in result.stdout
    record = json.loads((tmp_path / "link.json").read_text("utf-8"))
    assert record["anchors"] == 8 and str(new.parent) not in json.dumps(record)
    assert record["intercept"] == pytest.approx(0.5, abs=2 * record["intercept_se"])
    assert record["slope"] == pytest.approx(1, abs=2 * record["slope_se"])
    assert pl.read_csv(tmp_path / "anchors.csv").filter(reason="drifted")["item"].to_list() == ["i10", "i11"]
    assert gdmkit.verify(tmp_path, rerun=True).ok

    kept = gdmkit.link(new, old, keep_drifted=True)
    assert kept.summary.intercept > record["intercept"] + 0.15 and finding(kept, "drifted_anchors_kept")

    # A later form that is anchored on the linked items alone has the link's error too.
    assert gdmkit.load(tmp_path).items["item"].n_unique() == 30
    later = gdmkit.fit(sitting(1000, range(20, 30), 0.8, seed=3), anchor=tmp_path, **QUICK).structure[0]
    assert later["estimate"].item() == pytest.approx(0.8, abs=2 * later["se"].item())
    assert later["link_se"].item() > 0.8 * record["intercept_se"]
    assert not gdmkit.diagnose(tmp_path, LATER, irt=False).drift["flagged"].any()


def test_the_linked_model_takes_the_bases_scale(years):
    new, old = years
    link = gdmkit.link(
        gdmkit.scale(new, mean=50, sd=10), gdmkit.scale(old, mean=500, sd=100, estimator="wle")
    )
    scores = link.model.score(LATER[:30]).examinees
    assert scores["theta_scale_score"].to_list() == (500 + 100 * scores["theta_estimate"]).round().to_list()
    assert f"or {500 + 100 * link.summary.intercept:.1f} in scale scores" in finding(link, "linked_mean").text


def test_refusals(years):
    new, old = years
    renamed = with_items(new, lambda item: {"name": item.name + "b" * (item.name > "i11")})
    q = pl.DataFrame({"item": LATER.columns, "A": 1})
    for model, options, words in [
        (renamed, {}, r"2 anchors \('i10', 'i11'\).*'i12b' and 'i12'"),
        (with_items(new, lambda item: {"name": item.name + "b"}), {}, "no item in common"),
        (gdmkit.fit(LATER[:200], model="rasch", se=False), {}, "another item model"),
        (gdmkit.fit(LATER[:200], q, model="dina", se=False, **QUICK), {}, "MODEL has skills"),
        (new, {"release": "i13:i18"}, "Without the drifted|Most anchors misfit"),
        (new, {"method": "tucker"}, "method"),
    ]:
        with pytest.raises(gdmkit.InputError, match=words):
            gdmkit.link(model, old, **options)
    assert gdmkit.link(renamed, old, anchor_items="i10:i11").summary.anchors == 2
