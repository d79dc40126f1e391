"""`link`: put a model on another's scale by their common items, with no responses."""

from collections.abc import Iterator

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note, with_codes
from gdmkit.base.problems import listing
from gdmkit.commands.anchoring.linked_mean import in_scale_scores
from gdmkit.commands.anchoring.rule import UNTESTED, Purification, drift_findings
from gdmkit.commands.linking.calibrations import Calibration, Calibrations
from gdmkit.commands.linking.rescaling import linked_model
from gdmkit.commands.linking.result import Link, LinkRecord
from gdmkit.commands.model import Model, ModelLike, as_model
from gdmkit.data.anchors import common_items, near_matches, refuse_too_few
from gdmkit.design.bank import with_bank
from gdmkit.design.model_file import estimated
from gdmkit.io.folder import reserved
from gdmkit.measures.linking.items import Line
from gdmkit.options.calls import call_of
from gdmkit.options.declaration import taking_two_models_and
from gdmkit.options.linking import LinkOptions
from gdmkit.results.text_table import number

__all__ = ["Link", "link"]

_UNLIKE = "unlike"


@taking_two_models_and(LinkOptions)
def link(model: ModelLike, base: ModelLike, options: LinkOptions) -> Link:
    """Put `model` on the scale of `base`, by the items that both have. Each is an IRT model of one trait.

    The keywords are the options of `gdmkit link`, and `anchor_items`. With `out` the result is written too;
    see docs/linking.md.
    """
    new, old = as_model(model), as_model(base)
    call = call_of("link", options, model=new._path, base=old._path)
    with reserved(options.out, call):
        models = Calibrations(Calibration(new._compiled, "MODEL"), Calibration(old._compiled, "BASE"))
        purification = Purification(models.new.description, _common(models, options), options)
        every_anchor = purification.anchors
        purification.run(models.tests)
        anchors, table = purification.anchors, purification.table()
        constants = models.constants(options.method, anchors)
        description, errors = linked_model(models, constants, anchors)
        slope_se, intercept_se = (None, None) if errors is None else errors.tolist()
        record = LinkRecord(
            method=options.method,
            slope=constants.line.slope,
            intercept=constants.line.intercept,
            slope_se=None if models.fixed_unit else slope_se,
            intercept_se=intercept_se,
            anchors=len(anchors),
            items=len(description.items),
        )
        with_all = models.constants(options.method, every_anchor).line if purification.drifted else None
        record.add_findings(
            [*drift_findings(table), *_left_aside(table), _linked_mean(models, record, with_all)]
        )
        if kept := with_codes(record.findings, "drifted_anchors_kept"):
            description = description.model_copy(update={"findings": [*(description.findings or []), *kept]})
        if options.keep_bank:
            description = with_bank(description, models.base.description)
        result = Link(Model(estimated(description)), record, table, call)
        if options.out is not None:
            result.write(options.out)
    return result


def _common(models: Calibrations, options: LinkOptions) -> dict[str, str | None]:
    """As `common_items` gives them, once all that can be refused has been."""
    new, base = models.new.description, models.base.description
    if options.keep_bank and new.skill_names != base.skill_names:
        raise InputError(
            f"--keep-bank joins the items of both models, but their traits are called "
            f"{listing(new.skill_names)} and {listing(base.skill_names)}. Give the trait one name."
        )
    names = [item.name for item in new.items]
    common = common_items(names, base, options)
    if not common:
        raise InputError(
            f"The models have no item in common, so nothing links their scales. {near_matches(names, base)}"
            "Give each common item one name in both."
        )
    offered = [name for name, reason in common.items() if reason is None]
    unlike = [name for name in offered if models.new.form_of(name) != models.base.form_of(name)]
    if 2 * len(unlike) >= len(offered):
        raise InputError(
            f"The common items {listing(unlike)} have another item model, or other scores, in MODEL than in "
            "BASE, so their parameters cannot be compared. Calibrate both forms alike, or name those items "
            "in --release."
        )
    refuse_too_few(new, base, set(offered) - set(unlike), options)
    return common | dict.fromkeys(unlike, _UNLIKE)


def _left_aside(table: pl.DataFrame) -> Iterator[Finding]:
    if unlike := table.filter(reason=_UNLIKE)["item"].to_list():
        text = "These are no anchors, since their item model or scores differ between the models: "
        yield look("anchors_unlike", f"{text}{listing(unlike)}.", unlike)
    if untested := table.filter(reason=UNTESTED)["item"].to_list():
        why = "a model file lacks their standard errors, and so the link has none"
        if table["used"].sum() == 1:
            why = "one anchor has no other to be held against"
        yield note(
            "anchors_untested", f"The anchors {listing(untested)} were kept untested: {why}.", untested
        )


def _linked_mean(models: Calibrations, record: LinkRecord, with_all: Line | None) -> Finding:
    mean, before = (
        float(thetas @ weights) for thetas, weights in (models.new.population, models.base.population)
    )
    (skill,) = models.new.description.skill_names
    text = f"On the base's scale the mean of {skill} is {number(record.slope * mean + record.intercept)}"
    # A mean of 0 only set the model's scale, so all its error is the intercept's.
    if record.intercept_se and abs(mean) < 1e-9:
        text += f" (se {number(record.intercept_se)})"
    text += in_scale_scores(record.slope * mean + record.intercept, models.base.description)
    text += f". In the base's own model it is {number(before)}."
    if with_all:
        unreleased = with_all.slope * mean + with_all.intercept
        text += f" With the drifted anchors kept it would be {number(unreleased)}."
    return note("linked_mean", text, [skill])
