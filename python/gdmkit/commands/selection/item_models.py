"""Each item's model: from G-DINA to the simplest that the responses allow."""

import numpy as np

from gdmkit.commands.diagnostics.testing import ChiSquare, holm
from gdmkit.commands.selection.candidate import with_models
from gdmkit.commands.selection.decisions import Decision
from gdmkit.commands.selection.trials import Trials
from gdmkit.design.description import ModelName
from gdmkit.design.item_design import build_design

REDUCED: tuple[ModelName, ...] = ("dina", "dino", "acdm", "llm", "rrum")

_LEVEL = 0.05
"""The chance that any item's true model is rejected, by Holm's method over all the tests."""
_ROUNDING = 0.1
"""Under a hierarchy an additive model can be G-DINA by another name, and its BIC differ by rounding."""


def choose_item_models(trials: Trials) -> None:
    """Of the models that no Wald test rejects, an item takes the one with the least W − df log N: the fewest
    parameters, unless more earn their price. The refit must then lower BIC."""
    tests = _wald_tests(trials)
    adjusted = holm(np.array([test.p for of_item in tests.values() for test in of_item.values()]))
    price = trials.current.price
    for (item, of_item), p in zip(tests.items(), adjusted.reshape(-1, len(REDUCED)), strict=True):
        decisions = {
            model: Decision("model", item, "gdina", model, test.statistic, test.df, test.p)
            for model, test in of_item.items()
        }
        allowed = [model for model, rejected in zip(REDUCED, p < _LEVEL, strict=True) if not rejected]
        for model in sorted(allowed, key=lambda model: of_item[model].statistic - price * of_item[model].df):
            current = trials.current
            candidate = current.refitted(with_models(current.description, {item: model}))
            change = candidate.bic - current.bic
            selected = change < _ROUNDING and trials.stays_identified(candidate)
            decisions[model] = decisions[model]._replace(bic_change=change, selected=selected)
            if selected:
                trials.accept(candidate)
                break
        trials.decisions += decisions.values()


def _wald_tests(trials: Trials) -> dict[str, dict[ModelName, ChiSquare]]:
    description = trials.current.description
    lattice = trials.current.compiled.lattice
    tests = {}
    for place, cells in trials.cells().items():
        item = description.items[place]
        if item.model == "gdina":
            reduced = {model: item.model_copy(update={"model": model}) for model in REDUCED}
            tests[item.name] = {
                model: cells.test_of_model(build_design(under_model, description, lattice))
                for model, under_model in reduced.items()
            }
    return tests
