"""Links and the scales of parameters, as Python sees them, against finite differences."""

import numpy as np
import pytest
from gdmkit.base import engine
from gdmkit.design.models import MODELS
from gdmkit.design.parameter_scales import (
    FACTOR,
    PROBABILITY,
    PROBABILITY_AS_LOGIT,
    ParameterScales,
)


def differences(function, values):
    steps = 1e-6 * np.eye(values.shape[-1])
    return np.stack([(function(values + step) - function(values - step)) / 2e-6 for step in steps], axis=-1)


@pytest.mark.parametrize("name", sorted({model.link for model in MODELS.values()}))
def test_a_link_gives_python_consistent_answers(name):
    link = engine.Link(name)
    predictors = link.start(np.linspace(-3, 3, 7)[:, None])
    chances = link.probabilities(predictors, 2)
    expected = differences(lambda at: np.log(link.probabilities(at, 2)), predictors)
    np.testing.assert_allclose(link.jacobian(predictors, 2), expected, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(link.probabilities(link.invert(chances), 2), chances)
    rows = link.inequalities(2)
    assert (predictors @ rows[:, :-1].T > rows[:, -1]).all()


def test_each_parameter_of_an_item_has_its_own_scale():
    names = ["slope_a", "guess", "penalty_a", "share_1", "share_2", "floor"]
    terms = ["slope_a", "guess", "penalty_a", "share", "share", "floor"]
    by_kind = {"guess": PROBABILITY, "penalty": FACTOR} | dict.fromkeys(
        ["share", "floor"], PROBABILITY_AS_LOGIT
    )
    scales = ParameterScales(names, terms, by_kind)
    internal = np.array([-1.5, 0.2, np.log(3), 0, np.log(2), np.log(0.25)])
    np.testing.assert_allclose(scales.reported(internal), [-1.5, 0.2, 3, 0.25, 0.5, 0.2])
    np.testing.assert_allclose(scales.internal(scales.reported(internal)), internal, atol=1e-14)
    jacobian = differences(scales.reported, internal)
    covariance = np.eye(6) + 0.3
    expected = (jacobian @ covariance @ jacobian.T).diagonal()
    np.testing.assert_allclose(scales.variances(internal, covariance), expected, rtol=1e-7)
    assert [scales.is_tied(at) for at in range(6)] == [False, False, False, True, True, False]
    assert scales.can_hold({"slope_a": -1, "share_1": 0.6, "floor": 0.6})
    assert not scales.can_hold({"share_1": 0.6, "share_2": 0.6})
    assert not scales.can_hold({"penalty_a": -0.1})
