"""Planning a form, against sums over every response pattern and every pair of profiles."""

from itertools import product

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.measures.discrimination import cdi_table

from tests.support.brute_force import as_frame, cui_indices, estimates, make, wang_indices

Q = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]]
MODELS = {
    "dina": lambda: make(Q, groups=("east", "west")),
    "ordinal": lambda: make(Q, "gdm", levels=3, categories=3),
    "hierarchy": lambda: make([[*row, row[0]] for row in Q], "gdm", chain=True),
    "mixture": lambda: make(Q, "gdm", classes=2),
    "lca": lambda: make([[]] * 7, "lca", classes=3),
}
FORM = ["i0", "i3", "i4", "i5"]


def expected(truth, items, rule):
    likelihood, wang, cui = truth.likelihood(truth.patterns(items)), {}, {}
    for label, groups in ({group: [group] for group in truth.priors} | {"all": list(truth.priors)}).items():
        decided = [truth.decide(likelihood, truth.priors[group], rule, items) for group in groups]
        weights = np.concatenate([likelihood @ truth.priors[group] for group in groups])
        for target in decided[0]:
            parts = [np.concatenate(part) for part in zip(*(own[target] for own in decided), strict=True)]
            totals = sum(truth.priors[g] @ truth.chances(g, items, rule, items)[target] for g in groups)
            wang |= {
                (label, target, i): v
                for i, v in wang_indices(*parts, weights, target in truth.skills).items()
            }
            cui |= {(label, target, i): v for i, v in cui_indices(totals, len(groups)).items()}
    return {
        method: {key: v for key, v in found.items() if key[2] != "classified" or "indifference" in rule}
        for method, found in (("wang", wang), ("cui", cui))
    }


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        *((name, {}) for name in MODELS),
        ("dina", {"rule": "mle"}),
        ("dina", {"rule": "marginal", "cutoff": {"s0": 0.6, "s1": 0.5, "s2": 0.5}, "indifference": 0.1}),
    ],
    ids=str,
)
def test_a_short_form_is_exact_and_a_simulated_one_is_within_its_error(name, rule):
    truth = MODELS[name]()
    exact, drawn = (gdmkit.plan(truth.model, "i0,i3:i5", cui_draws=n, **rule) for n in (None, 30_000))
    assert exact.items == FORM
    assert (exact.indices["se"] == 0).all()
    for method, values in expected(truth, FORM, rule).items():
        ours, simulated = estimates(exact.indices, method), estimates(drawn.indices, method)
        errors = estimates(drawn.indices, method, "monte_carlo_se")
        assert {key: ours[key] for key in values} == pytest.approx(values, abs=1e-10)
        assert all(abs(simulated[key] - value) <= 4.5 * errors[key] + 1e-9 for key, value in values.items())
    assert drawn.indices["se"].max() < 0.02


@pytest.mark.parametrize("name", MODELS)
def test_the_cdi_equals_the_weighted_mean_over_pairs_of_profiles(name):
    truth, values = MODELS[name](), {}
    differing = truth.profiles[:, None] != truth.profiles
    distance = differing.sum(2)
    weights = {"profile": np.divide(1, distance, where=distance > 0, out=np.zeros(distance.shape))}
    for axis, target in enumerate(["class", *truth.skills]):
        weights[target] = differing[..., axis] & (distance == 1)
    for (item, p), (target, own) in product(truth.curves.items(), weights.items()):
        if own.any():
            values[item, target] = np.average((p[:, None] * np.log(p[:, None] / p)).sum(2), weights=own)
    table = gdmkit.plan(truth.model, FORM).cdi
    assert {row[:2]: row[2] for row in table.rows()} == pytest.approx(values, abs=1e-10)
    assert table.filter("in_form")["item"].unique().sort().to_list() == FORM


def test_the_cdi_of_sixteen_skills_needs_no_table_of_pairs():
    skills, items = 16, pl.DataFrame({"item": ["one", "every"], "guess": [0.2, 0.2], "slip": [0.2, 0.2]})
    q = items.select("item", *(pl.Series(f"s{k}", [int(k == 0), 1]) for k in range(skills)))
    table = cdi_table(gdmkit.build(items, q, model="dina")._compiled)
    cdi, divergence = {row[:2]: row[2] for row in table.rows()}, 0.6 * np.log(4)
    distances = np.bitwise_count(np.arange(1, 2**skills))
    weights = 1 / distances
    assert cdi["one", "profile"] == pytest.approx(divergence * weights[::2].sum() / weights.sum())
    assert cdi["every", "profile"] == pytest.approx(divergence * 2 / 2**skills)
    assert (cdi["one", "s0"], cdi["one", "s1"]) == pytest.approx((divergence, 0))


def test_a_plan_foretells_the_indices_of_examinees_who_take_the_form():
    truth, rng = make(Q * 2, "gdm", groups=("east", "west")), np.random.default_rng(1)
    groups = rng.choice(list(truth.priors), 2000)
    frame = as_frame(truth.respond(rng, truth.draw(rng, groups)), group=groups)
    frame = frame.with_columns(i1=pl.col("i1") * (pl.col("group") == "east").or_(pl.col("i8") == 1))
    q = pl.DataFrame(Q * 2, truth.skills, orient="row")
    model = gdmkit.fit(
        frame, q.insert_column(0, pl.Series("item", list(truth.curves))), group="group", free="i1", se=False
    ).model
    planned = gdmkit.plan(model, "i0:i5")
    scored = model.score(model.simulate(60_000).responses.select("group", *planned.items))
    for method in ("wang", "cui"):
        assert estimates(planned.indices, method) == pytest.approx(
            estimates(scored.indices, method), abs=0.012
        )
    own = planned.cdi.filter(item="i1", target="s1")
    assert own["group"].to_list() == [None, "west"]
    assert own["cdi"][0] != own["cdi"][1]


def test_a_skill_that_the_form_does_not_measure_is_warned_of():
    result = gdmkit.plan(make(Q, flat=True).model, ["i0", "i1", "i3"])
    assert estimates(result.indices, "wang")["all", "s2", "accuracy"] == pytest.approx(0.5)
    assert "s2" in result.warnings[0]


def test_a_trait_has_a_reliability_that_grows_with_the_form():
    items = pl.DataFrame({"item": [f"i{j}" for j in range(30)], "a": 1.2, "b": np.linspace(-1, 1, 30)})
    model = gdmkit.build(items, model="2pl")
    short, long = (gdmkit.plan(model, form) for form in ("i10:i19", None))
    scored = model.score(model.simulate(30_000).responses)
    assert short.indices["estimate"].item() < long.indices["estimate"].item()
    assert long.indices["estimate"].item() == pytest.approx(scored.indices["estimate"].item(), abs=0.005)
    assert long.cdi.is_empty()


def test_a_form_of_ratings_may_leave_out_raters():
    rows = [("essay", "intercept", 0.5), ("story", "intercept", -0.5)]
    rows += [(f"rater|{name}", "severity", value) for name, value in {"a": -2, "b": 0.5, "c": 1.5}.items()]
    table = pl.DataFrame(rows, ["item", "parameter", "estimate"], orient="row")
    planned = gdmkit.plan(gdmkit.build(table, model="facets"), "essay|b,story|b")
    same = gdmkit.build(pl.DataFrame({"item": ["essay", "story"], "intercept": [0.0, -1.0]}), model="rasch")
    assert planned.indices["estimate"].item() == pytest.approx(gdmkit.plan(same).indices["estimate"].item())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"items": "i0,i99"}, "i99"),
        ({"items": "i3:i1"}, "backwards"),
        ({"items": []}, "no item"),
        ({"weight": "w"}, "no option"),
        ({"cutoff": {"algebra": 0.5}}, "algebra"),
        ({"cui_draws": 1}, "--cui-draws"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(tmp_path, options, message):
    with pytest.raises(gdmkit.InputError, match=message):
        gdmkit.plan(make(Q).model, out=tmp_path / "plan", **options)
    assert not list(tmp_path.iterdir())


def test_the_command_prints_the_indices_and_writes_the_tables(tmp_path, cli):
    truth = make(Q)
    truth.model.save(tmp_path / "model.json")
    run = cli(
        "plan", tmp_path / "model.json", "--items", "i0:i3", "--items", "i6", "--out", tmp_path / "plan"
    )
    assert run.returncode == 0, run.stderr
    assert "A form of 5 items" in run.stdout
    assert "retest rate" in run.stdout
    result = gdmkit.plan(truth.model, "i0:i3,i6")
    for name in ("indices", "confusion", "cdi"):
        assert pl.read_csv(tmp_path / "plan" / f"{name}.csv").equals(getattr(result, name))


def test_a_plan_does_not_overwrite_scores(tmp_path):
    truth = make(Q)
    truth.model.score(as_frame(truth.patterns(FORM)), out=tmp_path)
    with pytest.raises(gdmkit.InputError, match="gdmkit score"):
        gdmkit.plan(truth.model, out=tmp_path)
