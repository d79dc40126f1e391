"""The examinees without their responses to field-test items."""

from collections.abc import Collection, Iterable

from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import listing
from gdmkit.data.cohort import Cohort, recast
from gdmkit.design.unscored import unscored_items, without_unscored


def operational(cohort: Cohort) -> Cohort:
    """Whatever gives an examinee a result starts from this. The census stays that of all the items."""
    compiled = without_unscored(cohort.compiled, cohort.census.coding.unscored)
    return cohort if compiled is cohort.compiled else recast(cohort, compiled)


def unscored_findings(cohort: Cohort) -> list[Finding]:
    if not (items := unscored_items(cohort.compiled, cohort.census.coding.unscored)):
        return []
    return [note("unscored_items", f"These items count in nobody's result: {listing(items, 20)}.", items)]


def of_unscored(findings: Iterable[Finding], unscored: Collection[str]) -> list[Finding]:
    """Those that are about unscored items. None is a concern, since no result rests on such an item."""
    return [
        look("poor_unscored_items", f"In the field test: {finding.text}", subjects)
        for finding in findings
        if (subjects := [subject for subject in finding.subjects if subject in unscored])
    ]
