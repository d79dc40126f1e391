"""The students by group, and the priors under which each gets their own result."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import counted
from gdmkit.commands.growth.distributions import Distribution, mixture
from gdmkit.commands.growth.students import Members, Students
from gdmkit.data.census import Census, Size, group_codes
from gdmkit.data.describe import groups_of
from gdmkit.design.description import ALL


@dataclass(frozen=True)
class Grouping:
    names: list[str]
    """Of the groups that have figures. Empty if everybody is taken together."""
    fitted: list[Members]
    """Those with a distribution of their own: the named groups, and last the rest if they are enough."""
    rest: Members | None
    """Those of no named group, if there are any."""
    findings: list[Finding]

    @property
    def everybody(self) -> list[Members]:
        return [*self.fitted[: len(self.names) or 1], *filter(None, [self.rest])]

    def pooled(self, distributions: list[Distribution]) -> Distribution:
        return mixture(distributions, [members.weights.sum() for members in self.fitted])

    def priors(
        self, distributions: list[Distribution], parameters: float, only_pooled: bool
    ) -> list[tuple[Members, Distribution]]:
        """A group's own distribution is shrunk towards the pooled one, as if that came with as many examinees
        as a distribution has `parameters`. Otherwise a small group's noise would decide its members'
        results."""
        pooled = self.pooled(distributions)
        priors = [(members, pooled) for members in self.everybody]
        for group in range(0 if only_pooled else len(self.names)):
            members = self.fitted[group]
            examinees = members.weights.sum() ** 2 / (members.weights**2).sum()
            priors[group] = members, mixture([distributions[group], pooled], [examinees, parameters])
        return priors


def grouping_of(students: Students, census: Census, min_unit: int) -> Grouping:
    counting = students.weights > 0
    if counting.sum() < min_unit:
        raise InputError(
            f"No figure is written about fewer than {min_unit} examinees, and these responses have fewer. "
            "Add more responses, or lower `min_unit` in the fit's spec."
        )
    together = Grouping([], [Members(students, np.arange(len(counting)))], None, [])
    if students.groups is None:
        return together
    table = pl.DataFrame({"label": students.groups, "examinees": counting, "weight": students.weights})
    sizes = {label: Size(*size) for label, *size in table.group_by("label").sum().rows()}
    names = [group.name for group in groups_of(replace(census, groups=sizes), min_unit)]
    findings = []
    if small := sum(label is not None and 0 < size.examinees < min_unit for label, size in sizes.items()):
        text = (
            f"{counted(small, 'group')} {'has' if small == 1 else 'have'} fewer than {min_unit} examinees "
            "(`min_unit`). Such a group takes the pooled distribution, and has no figures of its own."
        )
        findings.append(look("pooled_below_min_unit", text))
    if len(names) == 1:
        return replace(together, findings=findings)
    codes = group_codes(students.groups, names)
    ends = np.bincount(codes, minlength=len(names) + 1).cumsum()[:-1]
    *fitted, rest = (Members(students, places) for places in np.split(codes.argsort(kind="stable"), ends))
    left = np.count_nonzero(rest.weights)
    if left >= min_unit:
        fitted.append(rest)
    elif left:
        text = (
            f"The figures of {ALL!r} leave out those of no group or a very small one: they are too few to "
            "have a distribution, and would show in the difference from the groups' figures."
        )
        findings.append(look("left_out_of_all", text))
    return Grouping(names, fitted, rest if len(rest.places) else None, findings)
