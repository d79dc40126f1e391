"""How far a fit's `wang` accuracy and `cui` consistency lie above the real hit rate and retest rate.

The engine's sampler draws the real rates; see `inference/sampler`. This module decides on whom it runs.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, note
from gdmkit.data.cohort import Cohort, sample_of
from gdmkit.data.subsample import subsample
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL, Gap
from gdmkit.design.scoring import engine_rule
from gdmkit.estimation.refits import refit
from gdmkit.estimation.schedule import SearchOptions
from gdmkit.measures.continuous_ability import better_rival, one_trait, trait_for_each_skill
from gdmkit.measures.corrected import gap_findings
from gdmkit.measures.indices import targets_of
from gdmkit.measures.scoring_priors import parameters_of_a_group, parameters_of_items

_PLENTY = 200
_SHARP = 0.4
"""With this many examinees a parameter and this accuracy, `wang` erred by at most .011 in our trials."""
_SAMPLED_PER_PARAMETER = 20
_FEWEST_SAMPLED = 5_000
_MOST_SAMPLED = 200_000
_DECAY = 0.75
"""A gap falls as 1 / N when examinees are many for the parameters, and about as 1 / √N when they are few."""
_WIDEST_TOLD = 0.15
"""Where the gap is wider the prior decides too much of it, and only an interval is given."""
_VARIANCE_FACTOR = 1.3
_RELATIVE_ERROR = 0.15
"""Allowances for the priors and for the chains' length; docs/validation.md has their coverage."""
_DIGITS = 6
_DEPENDENT = 1.0
"""The z of the dependence within profiles above which continuous traits are tried."""
_CLEARLY_DEPENDENT = 2.0
"""The same for seven or eight traits, whose grid costs seconds."""
_SURELY_DEPENDENT = 3.0
"""Above this a dear rival is worth fitting, and a retest rate that ignores the dependence is withheld."""
_DEAR_PASS = 5e9
_DEAREST_PASS = 5e10
"""Of a rival, in cycles: about one second on two cores, and about ten. It takes 10 to 40 passes."""
_MANY_PROFILES = 32
"""More profiles than these can mimic one trait so well that no dependence is left within them."""


Index = Literal["accuracy", "consistency"]


class Estimates(NamedTuple):
    """Gaps and their variances, by the engine's place of the target."""

    size: Floats
    variance: Floats


@dataclass(frozen=True)
class GapStudy:
    """A fit to be judged. `indices` is its table, with the rows of `cui` if a retest rate is wanted."""

    cohort: Cohort
    parameters: Floats
    indices: pl.DataFrame
    examinees: float
    """Their effective number."""
    likeness: float
    seed: int

    def gaps(self, withheld: Collection[str], of_anchor: list[Gap]) -> tuple[list[Gap], list[Finding]]:
        """The skills `withheld` get gaps of no size. `of_anchor` are those of an anchor's calibration."""
        compiled = self.cohort.compiled
        wang = self._column("accuracy", "wang")
        if np.isnan(wang).all():
            return [], []
        cui = self._column("consistency", "cui")
        retest = not np.isnan(cui).all()
        merges = compiled.equivalence_classes < compiled.lattice.admissible.sum()
        load = _effective_parameters(compiled) / self.examinees
        negligible = load < 1 / _PLENTY and np.nanmin(wang) >= _SHARP and not merges
        if negligible:
            errors = np.nan_to_num(self._column("accuracy", "wang", "se"))
            accuracy = consistency = Estimates(np.zeros(len(wang)), errors**2 + (load / 2) ** 2)
        findings = []
        if retest or not negligible:
            sampled = self._sampled()
            if not negligible:
                accuracy, consistency = self._by_sampler(sampled, cui, merges)
            if retest and (rates := self._continuous_retest(sampled)) is not None:
                noise = rates * (1 - rates) * (1 / _draws(sampled) + 1 / sampled.census.examinees)
                consistency = Estimates(cui - rates, noise + consistency.variance / 2)
                findings.append(_withheld_finding() if np.isnan(rates).all() else _continuous_finding())
        by_index: dict[Index, Estimates] = {"accuracy": accuracy}
        if retest:
            by_index["consistency"] = consistency
        by_index = {index: _anchored(compiled, index, by_index[index], of_anchor) for index in by_index}
        gaps = _records(compiled, by_index, {"accuracy": wang, "consistency": cui}, withheld)
        return gaps, findings + gap_findings(gaps)

    def _column(self, index: str, method: str, column: str = "estimate") -> Floats:
        """For everybody, by the engine's place of the target. It is NaN where the table has nothing."""
        compiled = self.cohort.compiled
        rows = self.indices.filter(group=ALL, index=index, method=method)
        by_target = dict(zip(rows["target"], rows[column].to_numpy(), strict=True))
        values = np.full(engine.SKILLS + len(compiled.description.skills), np.nan)
        for target, place in _places(compiled).items():
            values[place] = by_target.get(target, np.nan)
        return values

    def _sampled(self) -> Cohort:
        """Everybody, unless a sample of less than half of them is enough."""
        everybody = self.cohort.census.examinees
        enough = _SAMPLED_PER_PARAMETER * _effective_parameters(self.cohort.compiled)
        size = int(np.clip(enough, _FEWEST_SAMPLED, _MOST_SAMPLED))
        return subsample(self.cohort, size if everybody > 2 * size else everybody, self.seed)

    def _share(self, sampled: Cohort) -> float:
        return sampled.census.examinees / self.cohort.census.examinees

    def _by_sampler(self, sampled: Cohort, cui: Floats, merges: bool) -> tuple[Estimates, Estimates]:
        """The gaps of accuracy and consistency. Those of a fit to a sample are scaled down to the whole."""
        share, parameters = self._share(sampled), self.parameters
        if share < 1:
            parameters = refit(
                sampled, parameters, SearchOptions(tolerance=0.01, max_iterations=100)
            ).parameters
        panel = _panel(sampled, parameters)
        draws = 0 if np.isnan(cui).all() else _draws(sampled)
        scale = share**_DECAY
        # What is scaled down can do with shorter chains.
        rates, _ = engine.real_rates(panel, self.likeness, draws, self.seed, 1 if merges else scale)
        claimed, hit_rate, variance, retest_rate = map(np.array, rates)
        gap = claimed - hit_rate
        # More examinees do not tell equivalent profiles apart, so only the classes' gap then shrinks.
        shrinking = np.clip(gap[engine.EQUIVALENCE_CLASS], 0, gap.clip(0)) if merges else gap
        size = gap - (1 - scale) * shrinking
        doubt = (_RELATIVE_ERROR * size) ** 2 + ((share**0.5 - share) / 2 * shrinking) ** 2
        accuracy = Estimates(size, _VARIANCE_FACTOR * variance * (1 if merges else share) + doubt)
        if not draws:
            return accuracy, accuracy
        if share < 1:
            cui = np.array(engine.retest_rates(panel, panel.model, parameters, draws, self.seed))
        noise = scale**2 * retest_rate * (1 - retest_rate) / draws
        return accuracy, Estimates(scale * (cui - retest_rate), variance * share + noise)

    def _continuous_retest(self, sampled: Cohort) -> Floats | None:
        """The retest rates under continuous traits, if those fit the responses better. They are NaN if the
        responses call for a trait for each skill, and that cannot be fitted."""
        compiled, panel = sampled.compiled, _panel(sampled, self.parameters)
        dependence = engine.residual_dependence(panel, self.seed)
        least = _DEPENDENT if compiled.profiles <= 2 * _MANY_PROFILES else _CLEARLY_DEPENDENT
        dependent, sure = dependence > least, dependence > _SURELY_DEPENDENT
        if not dependent and compiled.profiles <= _MANY_PROFILES:
            return None
        rivals, otherwise = [one_trait(sampled)], None
        skills = len(compiled.description.skills)
        if dependent and skills > 1 and not compiled.description.continuous:
            if by_skill := trait_for_each_skill(sampled, _DEAREST_PASS if sure else _DEAR_PASS):
                rivals.append(by_skill)
            elif sure:
                otherwise = np.full(engine.SKILLS + skills, np.nan)
        rival = better_rival(sampled, self.parameters, self._share(sampled), rivals)
        if rival is None:
            return otherwise
        truth = rival.compiled.engine
        return np.array(engine.retest_rates(panel, truth, rival.parameters, _draws(sampled), self.seed))


def _places(compiled: Compiled) -> dict[str, int]:
    return {target.name: target.place for target in targets_of(compiled) if target.method == "wang"}


def _effective_parameters(compiled: Compiled) -> float:
    """The free parameters, counting a group's by the share that they have in its scoring prior."""
    shrinkages = np.array(engine_rule(compiled.description).shrinkages)
    distributions = (1 - shrinkages).sum() + shrinkages.max()
    return float(parameters_of_items(compiled) + distributions * parameters_of_a_group(compiled))


def _panel(sampled: Cohort, parameters: Floats) -> engine.Panel:
    compiled = sampled.compiled
    rule = engine_rule(compiled.description)
    return engine.Panel(compiled.engine, parameters, rule, sample_of(sampled).responses)


def _draws(sampled: Cohort) -> int:
    """How many second sittings: fewer for a small sample, whose own error is larger, or a vast lattice."""
    return int(np.clip(min(20 * sampled.census.examinees, 1e8 / sampled.compiled.profiles), 2_000, 20_000))


def _continuous_finding() -> Finding:
    return note(
        "continuous_retest",
        "Continuous abilities fit these responses better than the model's profiles do, so the corrected "
        "retest rate is that of such abilities. The hit rate takes the profiles to be real.",
    )


def _withheld_finding() -> Finding:
    return note(
        "no_retest_rate",
        "There is no corrected retest rate. The responses go together within profiles, as they do when "
        "skills are matters of degree, and a trait for each skill is too large a model for this test. Do not "
        "quote `cui` in its place. Fewer skills at a time would give one.",
    )


def _anchored(compiled: Compiled, index: str, estimates: Estimates, of_anchor: list[Gap]) -> Estimates:
    """The sampler takes anchored items for exact, but they have the errors of their own calibration."""
    share = np.mean([item.anchored for item in compiled.description.items])
    size, variance, places = estimates.size.copy(), estimates.variance.copy(), _places(compiled)
    for gap in of_anchor:
        if gap.index == index and gap.size is not None and gap.target in places:
            place = places[gap.target]
            size[place] = max(size[place], share * gap.size)
            variance[place] = max(variance[place], (share * gap.se) ** 2)
    return Estimates(size, variance)


def _records(
    compiled: Compiled, by_index: dict[Index, Estimates], claims: dict[str, Floats], withheld: Collection[str]
) -> list[Gap]:
    unknown = [skill for skill in compiled.description.skills if skill.name in withheld]
    by_chance = float(np.prod([1 / len(skill.levels) for skill in unknown]))
    gaps = []
    for target, place in _places(compiled).items():
        includes_unknown = bool(unknown) and place < engine.CLASS
        told = bool(by_index["accuracy"].size[place] <= _WIDEST_TOLD) and not includes_unknown
        for index, estimates in by_index.items():
            claim, size, variance = claims[index][place], estimates.size[place], estimates.variance[place]
            if np.isnan(claim):
                continue
            if target in withheld or not np.isfinite(size + variance):
                gaps.append(Gap(target=target, index=index))
                continue
            if includes_unknown and index == "accuracy":
                # On the withheld skills a profile may be as right as the sampler finds, or as a guess.
                reach = (claim - size) * (1 - by_chance) / 2
                size += reach
                variance += (reach / 2) ** 2
            size, error = round(float(size), _DIGITS), round(float(variance**0.5), _DIGITS)
            gaps.append(Gap(target=target, index=index, size=size, se=error, told=told))
    return gaps
