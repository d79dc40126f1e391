"""A model fits better than one that it contains, and the same in each of its forms."""

import pytest

from tests.support.plain_models import fit


@pytest.fixture(scope="module")
def summary_of(simulated):
    responses, q = simulated("language")
    return lambda q=q, **options: fit(responses, q, **{"monotone": False} | options).summary


@pytest.mark.parametrize(
    "chain",
    [
        [{"model": "dina"}, {"model": "gdina", "monotone": True}],
        [{"model": "dino"}, {"model": "acdm"}, {"model": "gdina"}],
        [{"model": "rrum"}, {"model": "rrum", "item_models": {"E1": "gdina"}}, {"model": "lcdm"}],
        [{"structure": "independent"}, {"structure": "higher-order"}, {"structure": "saturated"}],
        [{"structure": "independent"}, {"structure": "loglinear"}, {"structure": "saturated"}],
        [{"hierarchy": "vocabulary>cohesion>grammar"}, {"hierarchy": "vocabulary>cohesion"}, {}],
        [{"fixed": {"parameter": "slope_*", "value": 1}}, {"equal": {"parameter": "slope_*"}}, {}],
        [{"mean_slope": 1, "mean_intercept": 0}, {"mean_slope": 1}, {}, {"levels": "-1,0,1"}],
    ],
)
def test_nested_models_order_their_likelihoods(summary_of, chain):
    likelihoods = [summary_of(**options).log_likelihood for options in chain]
    assert likelihoods == sorted(set(likelihoods))


def test_nested_models_without_skills_order_their_likelihoods(summary_of):
    def likelihood(model, **options):
        return summary_of(q=None, model=model, **options).log_likelihood

    assert likelihood("rasch") < likelihood("2pl")
    assert likelihood("rasch") < likelihood("rasch", classes=2, starts=2)
    located = likelihood("2pl", levels="-1,0,1", structure="saturated")
    assert likelihood("lca", classes=1) < likelihood("lca", classes=2, starts=1) < located
    assert located < likelihood("lca", classes=3, starts=1)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"model": "gdm"}, {"model": "llm"}),
        ({"model": "gdm"}, {"model": "gdm-nominal"}),
        ({"model": "gdm"}, {"projection": "min"}),
        ({"model": "gdm"}, {"levels": "10,11"}),
        ({"model": "gdina", "monotone": True}, {"model": "lcdm", "monotone": True}),
        ({"structure": "loglinear"}, {"structure": "normal"}),
    ],
)
def test_one_model_in_two_forms(summary_of, one, other):
    first, second = (summary_of(tolerance=1e-5, **options) for options in (one, other))
    assert first.parameters == second.parameters
    assert first.log_likelihood == pytest.approx(second.log_likelihood, abs=0.001)


def test_every_start_reaches_a_lone_maximum(summary_of):
    starts = summary_of(model="dina", starts=6).starts
    assert starts.tried == starts.reached_best == 6
