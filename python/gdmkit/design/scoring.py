"""What the engine needs in order to score under a model's rule."""

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description


def engine_rule(description: Description) -> engine.RuleArguments:
    rule = description.rule
    cutoffs = [rule.cutoffs.get(skill) for skill in description.skill_names]
    shrinkages = [1.0 if rule.scoring_prior == "pooled" else group.shrinkage for group in description.groups]
    return engine.RuleArguments(rule.method, cutoffs, rule.indifference, description.continuous, shrinkages)


def engine_scorer(compiled: Compiled, parameters: Floats) -> engine.CoreScorer:
    return engine.CoreScorer(compiled.engine, parameters, engine_rule(compiled.description), None, None)
