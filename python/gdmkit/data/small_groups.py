"""`min_unit`: no figure is written about a group of fewer examinees. See docs/privacy.md.

Where distributions are estimated, such a group is left out of the model (`describe.groups_of`), so that its
examinees take the pooled distribution. Under a frozen model they keep their group's, and its figures go."""

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import counted
from gdmkit.data.census import Census
from gdmkit.data.cohort import Cohort
from gdmkit.design.compiled import Compiled
from gdmkit.options.unattended import PrivacyOption


def under_min_unit(compiled: Compiled, options: PrivacyOption) -> Compiled:
    """The model with the `min_unit` of this call, if it has one."""
    if options.min_unit in (None, compiled.description.min_unit):
        return compiled
    return Compiled(compiled.description.model_copy(update={"min_unit": options.min_unit}))


def min_unit_of(cohort: Cohort) -> int:
    return cohort.compiled.description.min_unit


def small_groups(census: Census, min_unit: int) -> list[str]:
    sizes = census.groups.items()
    return [label for label, size in sizes if label is not None and 0 < size.examinees < min_unit]


def too_few_in_all(cohort: Cohort) -> bool:
    return 0 < cohort.census.examinees < min_unit_of(cohort)


def without_small_groups(table: pl.DataFrame, cohort: Cohort) -> pl.DataFrame:
    if too_few_in_all(cohort):
        return table.clear()
    small = small_groups(cohort.census, min_unit_of(cohort))
    return table.filter(~pl.col("group").is_in(small))


def refuse_too_few(cohort: Cohort) -> None:
    """For a command whose results are figures about everybody together."""
    if too_few_in_all(cohort):
        raise InputError(
            f"No figure is written about fewer than {min_unit_of(cohort)} examinees, and "
            "these responses have fewer. Add more responses, or lower `min_unit` in the fit's spec."
        )


def _lead(cohort: Cohort) -> str | None:
    """It names no group, since the label of a very small one may be a person's."""
    min_unit = min_unit_of(cohort)
    count = len(small_groups(cohort.census, min_unit))
    if not count:
        return None
    return f"{counted(count, 'group')} {'has' if count == 1 else 'have'} fewer than {min_unit} examinees"


def pooled_findings(cohort: Cohort) -> list[Finding]:
    if not (lead := _lead(cohort)):
        return []
    text = f"{lead} (`min_unit`). Such a group takes the pooled distribution, and has no figures of its own."
    if len(cohort.compiled.description.groups) == 1:
        text += " Too few groups are left to compare, so everybody is taken together."
    return [look("pooled_below_min_unit", text)]


def withheld_findings(cohort: Cohort) -> list[Finding]:
    lead = _lead(cohort)
    if too_few_in_all(cohort):
        lead = f"The responses have fewer than {min_unit_of(cohort)} examinees"
    if not lead:
        return []
    return [note("below_min_unit", f"{lead} (`min_unit`), so only their own rows are written.")]
