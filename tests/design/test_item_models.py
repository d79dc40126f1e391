"""3PL, graded and sequential items against their plain formulas, through every command."""

import logging
from functools import cache
from itertools import product

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit import InputError

EXAMINEES = 1500
HIGHEST = [1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 3]
ITEMS = [f"i{n}" for n in range(len(HIGHEST))]
TWO_TRAITS = pl.DataFrame({"item": ITEMS, "x": [1, 0] * 6, "y": [0, 1] * 6})
CROSS_LOADED = TWO_TRAITS.with_columns(y=pl.Series([0, 1] * 5 + [1, 1]))
STEPS = pl.DataFrame(
    [(item, 1, 1 - n % 2, n % 2) for n, item in enumerate(ITEMS)]
    + [
        ("i8", 2, 0, 1),
        ("i9", 2, 1, 1),
        ("i10", 3, 1, 0),
        ("i10", 2, 0, 1),
        ("i11", 2, 0, 1),
        ("i11", 3, 1, 1),
    ],
    ["item", "step", "x", "y"],
    orient="row",
)
CASES = {
    "3pl and grm": {"model": "3pl", "polytomous": "grm"},
    "3pl and gpcm": {"model": "3pl", "polytomous": "gpcm", "guess_prior": (-2, 1)},
    "two traits": {"model": "3pl", "polytomous": "grm", "q": TWO_TRAITS, "levels": "-4:4:13"},
    "cross-loaded": {"model": "grm", "q": CROSS_LOADED, "levels": "-4:4:11"},
    "rasch steps": {"model": "rasch", "polytomous": "sequential"},
    "3pl steps": {"model": "3pl", "polytomous": "sequential"},
    "2pl steps by trait": {"model": "2pl", "polytomous": "sequential", "q": STEPS, "levels": "-4:4:11"},
    "dina steps": {"model": "dina", "polytomous": "sequential", "q": STEPS},
    "lcdm steps": {"model": "lcdm", "polytomous": "sequential", "q": STEPS},
    "rrum steps": {"model": "rrum", "polytomous": "sequential", "q": TWO_TRAITS},
    "dina and gdm": {"model": "dina", "polytomous": "gdm", "q": TWO_TRAITS},
}


def logistic(logit):
    return 1 / (1 + np.exp(-logit))


@cache
def responses():
    """Two traits that correlate .7. Binary items can be guessed, and the others are graded."""
    rng = np.random.default_rng(1)
    group = rng.integers(2, size=EXAMINEES)
    traits = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], EXAMINEES) + 0.4 * group[:, None]
    columns = {"id": np.arange(EXAMINEES), "g": group, "w": rng.uniform(0.5, 1.5, EXAMINEES).round(2)}
    for n, (item, highest) in enumerate(zip(ITEMS, HIGHEST, strict=True)):
        logits = 1.7 * traits[:, n % 2, None] + np.linspace(1.5, -1.5, highest + 2)[1:-1] + rng.normal(0, 0.5)
        chances = 0.2 + 0.8 * logistic(logits) if highest == 1 else logistic(logits)
        scores = (rng.random((EXAMINEES, 1)) < chances).sum(axis=1)
        columns[item] = pl.Series(np.where(rng.random(EXAMINEES) < 0.03, -1, scores)).replace(-1, None)
    return pl.DataFrame(columns)


def fit(frame=None, **options):
    return gdmkit.fit(responses() if frame is None else frame, items=ITEMS, **{"starts": 1} | options)


@cache
def fitted(case):
    return fit(**CASES[case], tolerance=1e-6)


def parameters_of(table):
    parameters = {}
    for item, name, value in table[:, :3].iter_rows():
        parameters.setdefault(item, {})[name] = value
    return parameters


def rise(values, profile, suffix=""):
    """Σ slope · level, and the interaction."""
    total = sum(values.get(f"slope_{skill}{suffix}", 0) * level for skill, level in profile.items())
    return total + values.get(f"interaction_x:y{suffix}", 0) * profile.get("x", 0) * profile.get("y", 0)


def success(model, values, profile, needed, suffix=""):
    if model == "dina":
        able = np.prod([profile[skill] for skill in needed], axis=0)
        return np.where(able, 1 - values["slip" + suffix], values["guess" + suffix])
    if model == "rrum":
        penalties = [values[f"penalty_{skill}{suffix}"] ** (1 - profile[skill]) for skill in needed]
        return values["baseline" + suffix] * np.prod(penalties, axis=0)
    guess = values.get("guess" + suffix, 0)
    return guess + (1 - guess) * logistic(values["intercept" + suffix] + rise(values, profile, suffix))


def chances(options, item, values, profile):
    """Scores × profiles, by the formulas of the manual."""
    highest = HIGHEST[ITEMS.index(item)]
    steps = range(1, highest + 1)

    def needed(step):
        rows = options.get("q", pl.DataFrame({"item": ITEMS})).filter(item=item)
        row = (rows.filter(step=step) if "step" in rows.columns else rows).row(0, named=True)
        return [skill for skill in "xy" if row.get(skill)]

    kind = options.get("polytomous", options["model"])
    if highest == 1:
        reaching = [success(options["model"], values, profile, needed(1))]
    elif kind == "sequential":
        reaching = np.cumprod(
            [success(options["model"], values, profile, needed(x), f"_{x}") for x in steps], 0
        )
    elif kind == "grm":
        reaching = [logistic(values[f"intercept_{x}"] + rise(values, profile)) for x in steps]
    else:
        odds = np.exp(
            [values.get(f"intercept_{x}", 0) + x * rise(values, profile) for x in range(highest + 1)]
        )
        return odds / odds.sum(axis=0)
    return -np.diff(reaching, axis=0, prepend=1, append=0)


def log_likelihood(result, options, parameters):
    levels = result.summary.settings["levels"]
    profile = dict(zip(levels, np.array(list(product(*levels.values()))).T, strict=True))
    likelihood = result.profiles["probability"].to_numpy()
    for item in ITEMS:
        table = chances(options, item, parameters[item], profile)
        likelihood = likelihood * np.vstack([table, np.ones(table.shape[1])])[responses()[item].fill_null(-1)]
    return np.log(likelihood.sum(axis=1)).sum()


@pytest.mark.parametrize("case", CASES)
def test_the_fit_is_a_maximum_of_the_plain_posterior(case):
    result, options = fitted(case), CASES[case]
    mean, sd = options.get("guess_prior", (-1.4, 0.5))
    parameters = parameters_of(result.items)
    assert result.summary.converged
    assert result.summary.log_likelihood == pytest.approx(
        log_likelihood(result, options, parameters), abs=1e-6
    )

    def log_posterior(item, name, value):
        moved = parameters | {item: parameters[item] | {name: value}}
        guessed = options["model"] == "3pl" and name.startswith("guess")
        penalty = (np.log(value / (1 - value)) - mean) ** 2 / (2 * sd**2) if guessed else 0
        return log_likelihood(result, options, moved) - penalty

    free = result.items.filter(pl.col("se").is_not_null(), ~pl.col("parameter").str.contains("^b(_|$)"))
    for item, name, value, se in free.filter(pl.col("item").is_in(["i0", "i10"])).iter_rows():
        # At a monotone bound the slope is not 0.
        if abs(value) > 1e-4:
            slope = (log_posterior(item, name, value + 1e-5) - log_posterior(item, name, value - 1e-5)) / 2e-5
            assert abs(slope * se) < 0.01, (item, name)


@pytest.mark.parametrize("case", CASES)
def test_the_table_of_items_builds_the_same_model(case, tmp_path, caplog):
    result = fitted(case)
    options = {key: value for key, value in CASES[case].items() if key != "guess_prior"}
    profiles = result.structure if "levels" in options or "q" not in options else result.profiles
    tables = [result.items]
    if "q" not in options:
        tables.append(result.items.filter(~pl.col("parameter").str.starts_with("intercept")))
    for table in tables:
        gdmkit.build(table, profiles=profiles, out=tmp_path / "built.json", **options)
        scored = gdmkit.score(tmp_path / "built.json", responses().drop("g", "w"))
        assert scored.summary.log_likelihood == pytest.approx(result.summary.log_likelihood, abs=1e-6)
    assert "difficulties" not in caplog.text


@pytest.mark.parametrize("case", ["3pl and grm", "two traits", "dina steps"])
def test_every_command_takes_them(case, tmp_path):
    options = CASES[case] | {"group": "g", "weight": "w", "free": ["i0", "i10"]}
    result = fit(**options, out=tmp_path / "fit")
    assert result.summary.converged
    assert result.items["se"].null_count() == 0
    assert set(result.items.drop_nulls("group")["item"]) == {"i0", "i10"}
    assert gdmkit.score(result, responses()).summary.log_likelihood == pytest.approx(
        result.summary.log_likelihood
    )
    assert len(gdmkit.plan(result).indices)
    first = responses().row(0, named=True)
    alone = result.model.scorer().score({item: first[item] for item in ITEMS}, group=str(first["g"]))
    in_table = result.examinees.select(pl.col(pl.Float64)).row(0, named=True)
    assert {name: alone[name] for name in in_table} == pytest.approx(in_table, abs=1e-10)
    diagnosis = gdmkit.diagnose(tmp_path / "fit", responses(), out=tmp_path / "fit")
    assert diagnosis.item_fit["item"].n_unique() == len(ITEMS)
    if case == "dina steps":
        assert "one for each step" in diagnosis.model_fit.reasons["q_validation"]
    assert "guess" in gdmkit.report(tmp_path / "fit").read_text()
    again = gdmkit.fit(
        responses(), options.get("q"), spec=tmp_path / "fit" / "spec.toml", out=tmp_path / "again"
    )
    assert again.summary.log_likelihood == pytest.approx(result.summary.log_likelihood)


@pytest.mark.parametrize("case", ["3pl and grm", "dina steps"])
def test_a_survey_takes_them_and_a_wrong_file_is_refused(case):
    result = fitted(case)
    row = pl.int_range(pl.len())
    zoned = responses().with_columns(zone=row % 4, half=row // 4 % 2)
    estimate = gdmkit.survey(result, zoned, zone="zone", half="half").estimates["estimate"][0]
    expected = result.skills["proportion"][1] if case == "dina steps" else 0
    assert estimate == pytest.approx(expected, abs=0.01)
    with pytest.raises(InputError, match="--accept-misfit"):
        gdmkit.score(result, responses().with_columns(pl.col(ITEMS[:4]).replace({0: 1, 1: 0})))


def test_guessing_has_a_chi_square_test_only_off_its_bound_and_without_a_prior():
    options = {"model": "3pl", "polytomous": "grm", "se": False}
    free = fit(**options, guess_prior="none")
    common = {"parameter": "guess"}
    assert gdmkit.compare(fit(**options, guess_prior="none", equal=common), free).tests["df"].item() == 7
    assert "bound of 0" in gdmkit.compare(fit(model="grm", se=False), free).tests["reason"].item()
    assert "prior" in gdmkit.compare(fit(**options, equal=common), free).tests["reason"].item()


@pytest.mark.parametrize("case", ["3pl and grm", "dina steps"])
def test_simulated_responses_give_the_parameters_back(case):
    truth = fitted(case)
    simulated = gdmkit.simulate(truth, 10_000, seed=1).responses
    both = fit(simulated, **CASES[case]).items.join(truth.items, on=["item", "parameter"], suffix="_true")
    errors = (both["estimate"] - both["estimate_true"]) / both["se"]
    assert errors.abs().max() < 3.7
    assert 0.6 < errors.std() < 1.3


@pytest.mark.parametrize("case", ["3pl and grm", "dina steps"])
def test_an_anchor_hands_on_its_models(case):
    options = CASES[case]
    old = gdmkit.fit(responses(), items=ITEMS[:-1], starts=1, **options)
    new = fit(anchor=old, q=options.get("q"))
    assert new.items["parameter"].equals(fitted(case).items["parameter"])
    np.testing.assert_allclose(new.items.filter(pl.col("item") != "i11")["estimate"], old.items["estimate"])


@pytest.mark.parametrize("polytomous", ["grm", "gpcm", "sequential"])
def test_a_score_that_nobody_had_changes_nothing(polytomous):
    """The scores 0, 1 and 2 become 1, 3 and 5, of 0 to 6."""
    options = {"model": "2pl", "polytomous": polytomous, "tolerance": 1e-6}
    spread = fit(responses().with_columns(i8=2 * pl.col("i8") + 1), highest_scores={"i8": 6}, **options)
    assert spread.summary.log_likelihood == pytest.approx(fit(**options).summary.log_likelihood, abs=0.01)
    built = gdmkit.build(spread.items, model="2pl", polytomous=polytomous)
    np.testing.assert_allclose(built.items["estimate"], spread.items["estimate"])


def test_a_difficulty_is_where_its_logit_is_zero():
    graded = parameters_of(fitted("3pl and grm").items)
    assert graded["i0"]["b"] == pytest.approx(-graded["i0"]["intercept"] / graded["i0"]["slope_theta"])
    for case, scores in (("3pl and grm", [1, 1, -1, -1]), ("3pl and gpcm", [0, 1, -1, 0])):
        values = parameters_of(fitted(case).items)["i10"]
        assert scores @ chances(CASES[case], "i10", values, {"theta": values["b_2"]}) == pytest.approx(
            0, abs=1e-12
        )
    rasch = fitted("rasch steps").items
    errors = [rasch.filter(pl.col("parameter").str.starts_with(kind))["se"] for kind in ("b", "intercept")]
    np.testing.assert_allclose(*errors)
    assert "b" not in fitted("two traits").items["parameter"]


def test_build_says_when_difficulties_contradict_the_intercepts(caplog):
    table = pl.DataFrame({"item": ["p", "r"], "a": [1.5, 2.0], "d": [-0.75, 1.0], "b": [0.5, 0.5]})
    with caplog.at_level(logging.WARNING, "gdmkit"):
        built = gdmkit.build(table, model="2pl")
    assert "difficulties of 'r' are not" in caplog.text
    assert built.items.filter(parameter="b")["estimate"].to_list() == [0.5, -0.5]


def test_constraints_reach_the_guess():
    options = {"model": "3pl", "polytomous": "grm", "tolerance": 1e-6}
    none = fit(**options, fixed={"parameter": "guess", "value": 0})
    assert none.summary.log_likelihood == pytest.approx(fit(model="grm").summary.log_likelihood, abs=1e-3)
    common = fit(**options, equal={"parameter": "guess"}, guess_prior="none")
    (guess,) = set(common.items.filter(parameter="guess")["estimate"])
    assert common.summary.parameters == none.summary.parameters + 1
    held = fit(**options, fixed={"parameter": "guess", "value": guess})
    assert held.summary.log_likelihood == pytest.approx(common.summary.log_likelihood, abs=1e-3)
    free = fit(**options, guess_prior="none")
    assert free.summary.log_likelihood > fitted("3pl and grm").summary.log_likelihood


def test_steps_are_monotone_by_default():
    flipped = responses().with_columns(pl.col("i8").replace({1: 2, 2: 1}))
    for monotone, rises in ((None, True), (False, False)):
        values = parameters_of(fit(flipped, **CASES["dina steps"], monotone=monotone).items)["i8"]
        assert (values["guess_2"] <= 1 - values["slip_2"] + 1e-6) == rises


def test_a_skill_may_still_be_called_step():
    result = fit(q=TWO_TRAITS.rename({"x": "step"}))
    assert "slope_step" in result.items["parameter"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "3pl"}, "--polytomous"),
        ({"model": "dina", "q": TWO_TRAITS, "polytomous": "grm"}, "is gdm or sequential"),
        ({"model": "2pl", "polytomous": "gdm"}, "is gpcm, pcm, grm or sequential"),
        ({"model": "lca", "classes": 2, "polytomous": "sequential"}, "Leave out --polytomous"),
        ({"model": "3pl", "polytomous": "grm", "item_models": {"i8": "2pl"}}, "binary items.*i8"),
        ({"model": "grm", "guess_prior": "-1,1"}, "3pl items"),
        ({"model": "3pl", "guess_prior": "0.2"}, "mean and an SD"),
        ({"model": "3pl", "guess_prior": "-1,0"}, "the SD"),
        ({"q": STEPS}, "Add --polytomous sequential"),
        ({"q": STEPS.head(-1), "polytomous": "sequential"}, "scores up to 3.*2 steps"),
        (
            {
                "q": STEPS.slice(1).vstack(STEPS[0].with_columns(pl.col("step") + 1)),
                "polytomous": "sequential",
            },
            "Number",
        ),
        ({"model": "grm", "equal": {"items": ["i8"], "parameter": "intercept_*"}}, "between 0 and 1"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit(**options)


def test_graded_intercepts_must_fall():
    with pytest.raises(InputError, match="probabilities outside"):
        gdmkit.build(pl.DataFrame({"item": ["p"], "a": [1.0], "b1": [0.5], "b2": [-0.5]}), model="grm")
