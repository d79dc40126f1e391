"""`growth` against a plain EM over every sequence of profiles, against known truth, and on real data."""

import json
import pickle
import runpy
from functools import cache
from itertools import product

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.commands.growth import grid
from polars.testing import assert_frame_equal
from scipy import optimize, special

from tests.support.brute_force import as_frame, make
from tests.support.files import here, run  # noqa: F401

Q = [[1, 0], [0, 1]] * 4 + [[1, 1]] * 2
MODELS = {
    "dina": lambda: make(Q),
    "three levels": lambda: make(Q, "gdm", levels=3, categories=3),
    "hierarchy": lambda: make(Q, chain=True),
    "one skill": lambda: make([[1]] * 6),
}
TIGHT = {"tolerance": 1e-8, "accept_misfit": True}


class Panel:
    """Weighted students in two groups. Some miss an occasion, and half skip the first item."""

    def __init__(self, name, occasions, students=600):
        self.truth = truth = MODELS[name]()
        rng = np.random.default_rng(3)
        self.groups = np.array(["x", "y"])[np.arange(students) % 2]
        self.weights = rng.uniform(0.5, 1.5, students)
        self.weights /= self.weights.mean()
        self.levels = truth.profiles[:, 1:]
        self.paths = np.array(list(product(range(len(self.levels)), repeat=occasions)))
        self.seen = rng.random((students, occasions)) > 0.1
        self.seen[~self.seen.any(axis=1)] = True
        self.likelihood = np.ones((students, len(self.paths)))
        self.files = []
        profiles = truth.draw(rng, np.full(students, "all"))
        for occasion in range(occasions):
            scores = truth.respond(rng, profiles)
            scores["i0"][rng.random(students) < 0.5] = -1
            seen = self.seen[:, occasion]
            self.likelihood[seen] *= truth.likelihood(scores)[seen][:, self.paths[:, occasion]]
            columns = {"id": np.arange(students), "g": pl.Series(self.groups), "w": 7 * self.weights}
            self.files.append(
                as_frame(scores, **columns).filter(seen).sample(fraction=1, shuffle=True, seed=1)
            )
            others = rng.integers(len(self.levels), size=students)
            profiles = np.where(rng.random(students) < 0.5, profiles, others)

    def cells(self):
        """Paths × the rows of transitions.csv: whether the path passes through that cell."""
        count = self.levels.max() + 1
        return np.column_stack(
            [
                (self.levels[before, skill] == a) & (self.levels[after, skill] == b)
                for skill in range(self.levels.shape[1])
                for before, after in zip(self.paths.T, self.paths.T[1:], strict=False)
                for a, b in product(range(count), repeat=2)
            ]
        )

    def as_chain(self, shares):
        """The chain that is nearest to a distribution over the paths."""
        chain = np.bincount(self.paths[:, 0], shares)[self.paths[:, 0]]
        for before, after in zip(self.paths.T, self.paths.T[1:], strict=False):
            for level in self.levels.T:
                pair = level[before] * 10 + level[after]
                chain = (
                    chain
                    * np.bincount(pair, shares)[pair]
                    / np.bincount(level[before], shares)[level[before]]
                )
        return chain

    def em(self, weights, markov):
        prior = np.full(len(self.paths), 1 / len(self.paths))
        for _ in range(20_000):
            before, prior = (
                prior,
                prior * ((weights / (self.likelihood @ prior)) @ self.likelihood) / weights.sum(),
            )
            prior = self.as_chain(prior) if markov else prior
            if abs(prior - before).max() < 1e-9:
                break
        return prior

    def growth(self, **options):
        return gdmkit.growth(self.truth.model, self.files, **TIGHT | options)


panel = cache(Panel)


@pytest.fixture
def markov(monkeypatch):
    """Call it, and every later run takes the chain."""
    return lambda: [
        monkeypatch.setattr(grid, name, 0) for name in ("_ALWAYS_JOINT", "_MOST_CELLS", "_MOST_POINTS")
    ]


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize(
    ("name", "occasions", "chain", "parameters"),
    [
        ("dina", 2, False, 15),
        ("one skill", 3, False, 7),
        ("hierarchy", 2, False, 8),
        ("three levels", 2, False, 80),
        ("dina", 3, True, 11),
        ("three levels", 2, True, 20),
    ],
)
def test_the_estimates_are_those_of_a_plain_em(name, occasions, chain, parameters, markov):
    data = panel(name, occasions)
    if chain:
        markov()
    result, prior = data.growth(weight="w"), data.em(data.weights, chain)
    assert result.summary.converged and result.summary.parameters == parameters
    assert ("markov_chain" in codes(result)) == chain
    assert result.summary.log_likelihood == pytest.approx(
        data.weights @ np.log(data.likelihood @ prior), abs=1e-4
    )
    transitions, shares = result.transitions, prior @ data.cells()
    assert transitions["proportion"].to_numpy() == pytest.approx(shares, abs=1e-4)
    conditional = pl.col("proportion") / pl.col("proportion").sum().over("skill", "occasion", "before")
    assert transitions.select((conditional - pl.col("conditional")).abs().max()).item() < 1e-12

    posterior = data.likelihood * prior / (data.likelihood @ prior)[:, None]
    rows = result.examinees.filter(occasion=occasions).sort(pl.col("id").cast(int))
    both = data.seen[:, -2:].all(axis=1)
    assert ((rows["status"] == "ok").to_numpy() == both).all()
    step = np.diff(data.levels[data.paths[:, -2:], 0])[:, 0]
    for column, paths in {"s0_gained_probability": step > 0, "s0_lost_probability": step < 0}.items():
        assert rows[column].to_numpy() == pytest.approx(
            np.where(both, posterior @ paths, np.nan), abs=2e-3, nan_ok=True
        )


@pytest.mark.parametrize("chain", [False, True])
def test_each_group_has_its_own_distribution_and_the_errors_are_a_sandwich(chain, markov):
    data = panel("dina", 2, 4000)
    if chain:
        markov()
    result = data.growth(weight="w", group="g")
    cells, overall, influences = data.cells(), 0, {}
    for group in "xy":
        weights = data.weights * (data.groups == group)
        prior = data.em(weights, chain)
        changes = np.eye(16) - prior
        if chain:
            changes = np.array(
                [data.as_chain(prior + 1e-6 * c) - data.as_chain(prior - 1e-6 * c) for c in changes]
            )
        scores = data.likelihood @ changes.T / (data.likelihood @ prior)[:, None]
        inverse = np.linalg.pinv((scores.T * weights) @ scores, 1e-9)
        influences[group] = weights[:, None] * scores @ inverse @ changes @ cells, weights, prior @ cells
        overall = overall + weights.mean() * prior @ cells
        rows = result.transitions.filter(group=group)
        assert rows["proportion"].to_numpy() == pytest.approx(prior @ cells, abs=1e-5)
        assert rows["se"].to_numpy() == pytest.approx(np.linalg.norm(influences[group][0], axis=0), rel=1e-3)
    together = sum(
        w.mean() * each + np.outer(w, shares - overall) / len(w) for each, w, shares in influences.values()
    )
    rows, change = result.transitions.filter(group="all"), result.changes.row(0, named=True)
    assert rows["proportion"].to_numpy() == pytest.approx(overall, abs=1e-5)
    assert rows["se"].to_numpy() == pytest.approx(np.linalg.norm(together, axis=0), rel=1e-3)
    assert (change["before"], change["after"]) == pytest.approx(
        (overall[[2, 3]].sum(), overall[[1, 3]].sum()), abs=1e-5
    )
    assert change["se"] == pytest.approx(np.linalg.norm(together[:, 1] - together[:, 2]), rel=1e-3)


def test_many_small_groups_leave_everybodys_errors_about_as_they_were():
    data = panel("dina", 2)
    files = [file.with_columns(g=pl.col("id") // 20) for file in data.files]
    grouped = gdmkit.growth(data.truth.model, files, group="g", accept_misfit=True).changes
    assert grouped["se"].is_between(0.015, 0.25).all() and grouped["se"].null_count() == 0
    assert grouped["se"][:2].to_numpy() == pytest.approx(data.growth().changes["se"].to_numpy(), rel=0.1)


def test_copies_of_a_student_in_one_cluster_count_once():
    data = panel("one skill", 2)
    tripled = [
        pl.concat(file.with_columns(school="id", id=pl.col("id") + 1000 * copy) for copy in range(3))
        for file in data.files
    ]
    clustered = gdmkit.growth(data.truth.model, tripled, psu="school", **TIGHT).transitions["se"]
    assert clustered.to_numpy() == pytest.approx(data.growth().transitions["se"].to_numpy(), rel=0.002)


def test_for_one_skill_the_chain_is_the_joint_distribution_with_refitted_items_too(markov):
    data = panel("one skill", 2)
    frozen, joint = data.growth(), data.growth(refit_items=True)
    markov()
    chain = data.growth(refit_items=True)
    assert joint.summary.parameters == chain.summary.parameters == 15
    assert joint.summary.log_likelihood > frozen.summary.log_likelihood
    assert chain.summary.log_likelihood == pytest.approx(joint.summary.log_likelihood, abs=1e-6)
    for name in ("transitions", "changes", "examinees", "items"):
        assert_frame_equal(getattr(chain, name), getattr(joint, name), abs_tol=1e-5)
    assert (joint.changes["se"] >= frozen.changes["se"] * 0.95).all()


def test_the_errors_include_those_of_the_calibration():
    data = panel("dina", 2, 4000)
    q = pl.DataFrame({"item": list(data.truth.curves), "s0": [r[0] for r in Q], "s1": [r[1] for r in Q]})
    options = {"model": "dina", "starts": 1, "cui": False}
    rough, bare = (gdmkit.fit(data.files[0].head(300), q, se=se, **options) for se in (True, False))
    with_errors, without = (gdmkit.growth(fit, data.files, **TIGHT) for fit in (rough, bare))
    assert "items_taken_as_known" in codes(without) - codes(with_errors)
    assert (with_errors.transitions["se"] > without.transitions["se"]).all()
    assert with_errors.transitions["se"].sum() > 1.3 * without.transitions["se"].sum()


@cache
def trait_panel(occasions):
    rng = np.random.default_rng(5)
    names, slopes, intercepts = [f"i{j}" for j in range(16)], rng.uniform(1, 2, 16), rng.normal(size=16)
    model = gdmkit.build(pl.DataFrame({"item": names, "slope": slopes, "intercept": intercepts}), model="2pl")
    thetas = [rng.normal(size=1000)]
    for _ in range(occasions - 1):
        thetas.append(0.6 + 0.8 * thetas[-1] + 0.5 * rng.normal(size=1000))
    scores = [
        rng.random((1000, 16)) < special.expit(np.outer(theta, slopes) + intercepts) for theta in thetas
    ]
    files = [pl.DataFrame(x.astype(int), names).with_columns(id=np.arange(1000)) for x in scores]
    return model, files, np.array(thetas), (slopes, intercepts, scores)


def test_a_trait_is_bivariate_normal_by_maximum_likelihood(markov):
    model, files, thetas, (slopes, intercepts, scores) = trait_panel(2)
    points = np.linspace(-6, 7, 53)
    p = special.expit(np.outer(points, slopes) + intercepts)
    first, second = (np.exp(x @ np.log(p.T) + ~x @ np.log(1 - p.T)) for x in scores)

    def density(values):
        x, y = (points[:, None] - values[0]) / values[2], (points - values[1]) / values[3]
        weights = np.exp(-(x * x - 2 * values[4] * x * y + y * y) / (2 - 2 * values[4] ** 2))
        return weights / weights.sum()

    def deviance(values):
        return -np.log(((first @ density(values)) * second).sum(axis=1)).sum()

    best = optimize.minimize(deviance, [0, 0.6, 1, 1, 0.8], bounds=[(-1, 2)] * 4 + [(0, 0.95)], tol=1e-12)
    joint = gdmkit.growth(model, files)
    markov()
    for result in (joint, gdmkit.growth(model, files)):
        assert result.transitions.is_empty() and result.summary.parameters == 5
        assert result.summary.log_likelihood == pytest.approx(-best.fun, abs=0.01)
        mean, sd, correlation = result.changes.iter_rows(named=True)
        figures = [mean["before"], mean["after"], sd["before"], sd["after"], correlation["estimate"]]
        assert figures == pytest.approx(best.x, abs=1e-3)
        assert result.changes["se"].to_numpy() == pytest.approx(joint.changes["se"].to_numpy(), rel=0.01)
    posterior = first[:, :, None] * density(best.x) * second[:, None]
    change = (posterior * (points - points[:, None])).sum(axis=(1, 2)) / posterior.sum(axis=(1, 2))
    assert joint.examinees["theta_change"].to_numpy() == pytest.approx(change, abs=2e-3)
    errors = (np.diff(thetas, axis=0)[0] - change) / joint.examinees["theta_change_sd"].to_numpy()
    assert errors.std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("occasions", "refit"), [(2, True), (3, False), (5, True)])
def test_a_traits_growth_is_recovered(occasions, refit):
    model, files, thetas, _ = trait_panel(occasions)
    result = gdmkit.growth(model, *files, refit_items=refit)
    means = result.changes.filter(statistic="mean")
    assert result.summary.converged and result.summary.distribution == (
        "markov" if occasions == 5 else "joint"
    )
    assert (abs(means["estimate"] - np.diff(thetas.mean(axis=1))) < 2.5 * means["se"]).all()
    assert means["se"].is_between(0.015, 0.04).all()


def test_units_are_not_shrunk_and_change_nobodys_result():
    truth, rng = MODELS["dina"](), np.random.default_rng(1)
    school = np.repeat(["taught", "untaught", "tiny", None], [2000, 2000, 5, 20])
    before = rng.integers(4, size=len(school))
    after = np.where((school == "taught") & (rng.random(len(school)) < 0.8), 3, before)
    columns = {
        "id": np.arange(len(school)),
        "school": pl.Series(school.tolist()),
        "side": np.arange(len(school)) % 2,
    }
    files = [as_frame(truth.respond(rng, profiles), **columns) for profiles in (before, after)]
    # One school's attendance is poor, which must not count as less growth.
    files[1] = files[1].filter((pl.col("school") != "taught").fill_null(True) | (pl.col("id") % 3 == 0))
    plain, result = (
        gdmkit.growth(truth.model, files),
        gdmkit.growth(truth.model, files, by=["school", "school,side"]),
    )
    assert_frame_equal(result.examinees, plain.examinees)
    assert_frame_equal(result.changes.filter(pl.col("by").is_null()).drop("by", "suppressed"), plain.changes)
    gained = result.transitions.filter(by="school", before=0, after=1, skill="s0")
    assert gained["group", "suppressed"].rows() == [("taught", False), ("tiny", True), ("untaught", False)]
    assert gained["proportion"].to_list() == [pytest.approx(0.4, abs=0.04), None, pytest.approx(0, abs=0.02)]
    assert result.transitions["proportion"].min() >= 0
    assert result.changes.filter(group="taught,1")["estimate"].to_list() == pytest.approx([0.4] * 2, abs=0.06)
    assert (
        result.changes.filter("suppressed").select(pl.col(pl.Float64).is_null().all()).row(0) == (True,) * 6
    )
    assert {"no_unit", "units_suppressed"} <= codes(result)


def test_a_small_group_and_an_unmeasured_skill_have_no_figures():
    data = panel("dina", 2)
    files = [
        file.with_columns(g=pl.when(pl.col("id") < 4).then(pl.lit("z")).otherwise("g")) for file in data.files
    ]
    files[1] = files[1].drop("i1", "i3", "i5", "i7", "i8", "i9")
    result = gdmkit.growth(data.truth.model, files, group="g", accept_misfit=True)
    assert result.changes["group"].unique(maintain_order=True).to_list() == ["all", "x", "y"]
    assert result.changes["estimate"].is_null().to_list() == [False, True] * 3
    assert result.changes.filter(skill="s0")["se"].max() < 0.1
    assert result.examinees["s1_lost_probability"].is_null().all()
    assert result.examinees.filter(group="z", status="ok")["s0_gained_probability"].is_not_null().sum() >= 2
    assert {"pooled_below_min_unit", "left_out_of_all", "skill_not_measured"} <= codes(result)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda a, b: [a], {}, "two or more"),
        (lambda a, b: [a, pl.concat([b, b[5]])], {}, "Occasion 2 repeats an ID in 1 row, first in places 6"),
        (lambda a, b: [a, b.with_columns(pl.col("id") + 1000)], {}, "no ID in common"),
        (lambda a, b: [a.drop("id"), b.drop("id")], {}, "no column of IDs"),
        (lambda a, b: [a.with_columns(pl.col("id").replace(7, None)), b], {"id": "id"}, "no ID"),
        (lambda a, b: [a.filter(pl.col("id") < 6), b.filter(pl.col("id") < 6)], {}, "fewer than 10"),
        (
            lambda a, b: [a.with_columns(n=2), b.with_columns(n=2)],
            {"frequency": "n"},
            "cannot stand for several",
        ),
        (
            lambda a, b: [a.select("id", "^i[0-4]$"), b.select("id", "^i[5-9]$")],
            {"refit_items": True},
            "share no item",
        ),
        (
            lambda a, b: [a, b.with_columns(pl.col("^i[2-4]$") ^ 1)],
            {},
            "Occasion 2: These responses do not fit",
        ),
        (lambda a, b: [a, b.drop("g")], {"by": "g"}, "--by"),
    ],
)
def test_bad_input_is_refused(change, options, words):
    data = panel("dina", 2)
    with pytest.raises(gdmkit.InputError, match=words):
        gdmkit.growth(data.truth.model, change(*data.files), **options)


def test_latent_classes_are_refused():
    with pytest.raises(gdmkit.InputError, match="latent classes"):
        gdmkit.growth(make(Q, "gdm", classes=2).model, panel("dina", 2).files)


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("chain", [False, True])
def test_the_command_writes_a_result_that_repeats_on_any_threads(chain, markov, tmp_path):
    data = panel("dina", 2, 4000)
    if chain:
        markov()
    data.truth.model.save("model.json")
    for name, file in zip("ab", data.files, strict=True):
        file.write_csv(f"{name}.csv")
    command = ("growth", "model.json", "a.csv", "b.csv", "--refit-items", "--by", "g", "--out")
    first, second = run(*command, "one", "--threads", 1), run(*command, "three", "--threads", 3, "--quiet")
    assert first.exit_code == 0 and "gained" in first.stdout and not second.stdout
    names = ["changes.csv", "growth_examinees.csv", "growth_items.csv", "transitions.csv"]
    assert sorted(path.name for path in (tmp_path / "one").glob("*.csv")) == names
    assert all((tmp_path / "one" / n).read_bytes() == (tmp_path / "three" / n).read_bytes() for n in names)
    assert gdmkit.verify("one", rerun=True).ok
    assert run(*command, "one", "--max-iterations", 2).exit_code == 3
    assert json.loads((tmp_path / "one" / "growth.json").read_text())["converged"] is False
    result = data.growth()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_the_c_tests_reach_the_reference(shared):
    responses = pl.read_csv(shared / "data" / "ctest" / "responses.csv")
    reference = pl.read_csv(shared / "reference" / "more" / "ctest_transition_fits.csv").row(0, named=True)
    files = [responses.select("id", pl.col(f"^.*T{t}$").name.map(lambda name: name[:-2])) for t in (1, 2)]
    q = pl.DataFrame({"item": files[0].columns[1:], "skill": 1})
    fit = gdmkit.fit(files[0], q, model="dina", starts=1, se=False, cui=False)
    result = gdmkit.growth(fit, files, refit_items=True)
    assert result.summary.parameters == reference["parameters"]
    assert result.summary.log_likelihood == pytest.approx(reference["log_likelihood"], abs=0.001)
    expected = [reference[f"p_{cell}"] for cell in ("00", "01", "10", "11")]
    assert result.transitions["proportion"].to_list() == pytest.approx(expected, abs=1e-4)
    assert result.transitions["conditional"][1:3].to_list() == pytest.approx(
        [reference["gain"], reference["loss"]], abs=1e-4
    )


@pytest.mark.usefixtures("here")
def test_a_simulated_school_year(shared):
    year = runpy.run_path(shared / "tools" / "year.py")
    files = ["autumn.csv", "spring.csv"]
    fit = gdmkit.fit(files, "bank_q.csv", key="bank_key.csv", omitted="-", starts=1, cui=False)
    transitions = gdmkit.growth(fit, files).transitions
    for before, after in ((0, 1), (1, 0)):
        true = ((year["A0"] == before) & (year["A1"] == after)).mean(axis=0)
        assert transitions.filter(before=before, after=after)["proportion"].to_numpy() == pytest.approx(
            true, abs=0.025
        )
