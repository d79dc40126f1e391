"""The findings that belong to a model, and so hold for everybody whom it scores."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.findings import Finding, note, withheld_skills
from gdmkit.data.cohort import Sample
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL
from gdmkit.estimation.identification import design_findings
from gdmkit.measures import indices
from gdmkit.measures.classification import Sums, sums_of
from gdmkit.measures.correlations import alike_skills
from gdmkit.measures.index_findings import weak_skills
from gdmkit.results.wording import span

_LASTING = (
    "incomplete_q",
    "skills_alike",
    "hit_rates",
    "untold_accuracy",
    "no_corrected_indices",
    "continuous_retest",
    "no_retest_rate",
)
"""Beside the concerns, the findings that bear on each examinee's result or on every sitting's indices."""
_NOT_GIVEN = 255
_DRAWS, _FEWEST_DRAWS = 2000, 200
_MOST_POSTERIOR_CELLS = 1 << 24


def for_scoring(compiled: Compiled) -> list[Finding]:
    """What a later sitting is told of the model. One that was built, or saved by 0.1.0, is assessed now."""
    findings = compiled.description.findings
    if findings is None:
        findings = _assessed(compiled)
    return [finding for finding in findings if finding.severity == "concern" or finding.code in _LASTING]


def hit_rates(table: pl.DataFrame, skills: list[str]) -> list[Finding]:
    """The calibration's corrected rates in words, which a sheet cannot take from a later batch."""
    corrected = table.filter(pl.col("target").is_in(skills), group=ALL, method="corrected").drop_nulls(
        "lower"
    )

    def rates(index: str) -> list[float]:
        """Where the data cannot tell a rate, the ends of its interval."""
        rows = corrected.filter(index=index)
        return [rate for end in ("lower", "upper") for rate in rows["estimate"].fill_null(rows[end])]

    if not rates("accuracy"):
        return []
    text = (
        "When this test was calibrated, the result on a skill was right for "
        f"{span(rates('accuracy'), '.0%')} of examinees"
    )
    if rates("consistency"):
        text += f", and a second sitting would have agreed for {span(rates('consistency'), '.0%')}"
    return [note("hit_rates", f"{text}.", corrected["target"].unique(maintain_order=True))]


def inherited(anchor: Compiled, skills: Iterable[str]) -> list[Finding]:
    """A skill that its calibration did not pin down is no better for being anchored."""
    findings = anchor.description.findings
    if findings is None:
        findings = _of_design(anchor)
    wanted = set(skills)
    return [finding for finding in findings if wanted.intersection(withheld_skills([finding]))]


def _of_design(compiled: Compiled) -> list[Finding]:
    """Published parameters come from some other design, which may well have identified them."""
    calibrated = any(item.examinees for item in compiled.description.items)
    return [finding for finding in design_findings(compiled) if calibrated or finding.code == "incomplete_q"]


def _assessed(compiled: Compiled) -> list[Finding]:
    description = compiled.description
    if not description.skills:
        return []
    sums = _simulated(compiled)
    assert sums.standings is not None
    return [
        *_of_design(compiled),
        *weak_skills(indices.with_intervals(indices.wang(compiled, sums))),
        *alike_skills(sums.standings.by_pair(description.skill_names), description.continuous),
    ]


def _simulated(compiled: Compiled) -> Sums:
    """Seeded examinees from the model's whole population, who answer every item."""
    draws = int(np.clip(_MOST_POSTERIOR_CELLS // compiled.profiles, _FEWEST_DRAWS, _DRAWS))
    population = compiled.priors(compiled.parameters)[-1]
    profiles = np.random.default_rng(1).choice(len(population), draws, p=population / population.sum())
    responses = engine.simulate(compiled.engine, compiled.parameters, profiles.astype(np.uint32), 1)
    common = np.array([slot.variant.group is None for slot in compiled.slots])
    scores = engine.PackedScores()
    scores.append_dense(np.where(common, responses.reshape(draws, -1), _NOT_GIVEN))
    groups = len(compiled.description.groups)
    unknown = np.full(draws, groups, np.uint16) if groups > 1 else None
    ids = pl.int_range(draws, eager=True)
    sample = Sample(0, compiled, scores, unknown, None, None, ids, None, pl.DataFrame())
    return sums_of(sample, compiled.parameters)
