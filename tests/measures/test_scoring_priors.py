"""The priors that classify the members of a group."""

import json

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

Q = np.vstack([np.eye(2, dtype=int)] * 4)


def draw(distributions, size, seed=1):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(len(distributions)), size)
    profiles = (rng.random((len(group), 1)) > np.cumsum(distributions, axis=1)[group]).sum(axis=1)
    able = np.column_stack([profiles // 2, profiles % 2]) @ Q.T
    scores = (rng.random(able.shape) < np.where(able, 0.8, 0.2)).astype(int)
    return pl.DataFrame(scores, [f"I{j}" for j in range(8)]).with_columns(group=group)


def fitted(responses, **options):
    q = pl.DataFrame(Q, ["a", "b"], orient="row").insert_column(0, pl.Series("item", responses.columns[:8]))
    return gdmkit.fit(responses, q, model="dina", group="group", se=False, cui=False, starts=1, **options)


def document(model, path):
    model.save(path)
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def responses():
    return draw([[0.5, 0.2, 0.2, 0.1], [0.1, 0.2, 0.2, 0.5], [0.25] * 4], 150)


@pytest.fixture(scope="module")
def fit(responses):
    return fitted(responses)


def test_the_shrinkage_recovers_how_alike_the_groups_are(tmp_path):
    distributions = np.random.default_rng(1).dirichlet([5] * 4, 150)
    groups = document(fitted(draw(distributions, 30)).model, tmp_path / "model.json")["groups"]
    # The share of a skill's variance that four items explain. That of the skills' product is its square.
    points = np.arange(5)
    of_masters = np.array([1, 4, 6, 4, 1]) * 0.8**points * 0.2 ** (4 - points)
    reliability = ((of_masters - of_masters[::-1]) ** 2 / (of_masters + of_masters[::-1])).sum() / 2
    known_profiles = 30 * (2 * reliability + reliability**2) / 3
    expected = 20 / (known_profiles + 20)
    assert [group["shrinkage"] for group in groups] == pytest.approx([expected] * 150, abs=0.07)


def test_the_posteriors_are_those_of_the_priors_in_the_model_file(fit, responses, tmp_path):
    model = document(fit.model, tmp_path / "model.json")
    own = np.array([group["classes"][0]["probabilities"] for group in model["groups"]])
    shrinkage = np.array([[group["shrinkage"]] for group in model["groups"]])
    assert ((shrinkage > 0.01) & (shrinkage < 0.2)).all()
    priors = (1 - shrinkage) * own + shrinkage * own.mean(axis=0)
    guess, slip = np.array(
        [[item["parameters"][0][name] for item in model["items"]] for name in ("guess", "slip")]
    )
    success = np.where(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) @ Q.T, 1 - slip, guess)
    scores = responses.drop("group").to_numpy()[:, None]
    joint = np.where(scores, success, 1 - success).prod(axis=2) * priors[responses["group"]]
    expected = joint[:, 2:].sum(axis=1) / joint.sum(axis=1)
    for result in (fit, gdmkit.score(tmp_path / "model.json", responses, cui=False)):
        assert result.examinees["a_probability"].to_numpy() == pytest.approx(expected, abs=1e-9)


def test_the_summary_counts_the_profiles_that_the_priors_change(fit, responses):
    pooled = fit.model.score(responses, scoring_prior="pooled", cui=False)
    changed = (pooled.examinees["profile"] != fit.examinees["profile"]).sum()
    assert changed > 10
    assert (fit.summary.changed_by_priors, pooled.summary.changed_by_priors) == (changed, 0)
    assert f"change the profiles of {changed} of the 450" in repr(fit)
    assert fit.model.score(responses, cui=False).summary.changed_by_priors == changed


def test_a_pooled_prior_gives_the_same_answers_one_profile_and_leaves_the_tables_by_group(fit, responses):
    pooled = fitted(responses, scoring_prior="pooled")
    assert_frame_equal(pooled.skills, fit.skills)
    rate = fit.skills.filter(group="0", skill="a", level=1)["proportion"].item()
    assert f"{rate:.3f}" in repr(pooled)
    first, second = (pooled.model.score(responses.with_columns(group=g), cui=False) for g in (0, 1))
    assert_frame_equal(first.examinees.drop("group"), second.examinees.drop("group"))
    assert_frame_equal(
        pooled.model.score(responses, scoring_prior="group", cui=False).examinees, fit.examinees
    )


def test_a_plan_takes_the_scoring_prior(fit):
    def accuracy(prior):
        indices = gdmkit.plan(fit, scoring_prior=prior).indices
        return indices.filter(group="all", target="profile", index="accuracy", method="cui")[
            "estimate"
        ].item()

    assert accuracy("group") > accuracy("pooled") + 0.005


def test_a_prior_from_covariates_needs_covariates(responses):
    with pytest.raises(gdmkit.InputError, match="needs a model with covariates"):
        fitted(responses, scoring_prior="covariates")
