"""`compare`: fits of the same data, or two forms that the same examinees took."""

from collections.abc import Sequence
from itertools import combinations, product

import polars as pl

from gdmkit.base import engine, tables
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, concern, note
from gdmkit.base.problems import counted, listing
from gdmkit.commands.comparison.agreement import Pair
from gdmkit.commands.comparison.compared_fit import (
    ComparedFit,
    by_form,
    compared_fits,
    difference,
    look_like_forms,
)
from gdmkit.commands.comparison.nesting import likelihood_ratio
from gdmkit.commands.comparison.result import Comparison
from gdmkit.commands.reporting.outcome import Result
from gdmkit.options.comparing import BootstrapTestOptions
from gdmkit.options.values import Place


def compare(
    *results: Result,
    names: Sequence[str] | None = None,
    forms: bool = False,
    bootstrap: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    out: Place | None = None,
) -> Comparison:
    """Put fits of the same data side by side, or say how far two forms agree on the IDs that took both.

    A result is a `Fit`, `Scores` or the folder of one. Those with mostly different items are taken as forms;
    `forms` says so of any, such as a retest. A form may have several results, such as skills and an ability.
    `bootstrap` is the number of samples that test fits whose likelihood ratio is not chi-square. `names`
    label the results, and `out` is a folder to write.
    """
    given = results[0] if len(results) == 1 and isinstance(results[0], list | tuple) else results
    if len(given) < 2:
        raise InputError(f"Name two or more results to compare, not {len(given)}.")
    options = BootstrapTestOptions(bootstrap=bootstrap, seed=seed, threads=threads)
    if seed is not None and not options.bootstrap:
        raise InputError("--seed is that of the bootstrap. Add --bootstrap, or leave it out.")
    with engine.threads(options.threads):
        every = compared_fits(given, names)
        sides = by_form(every)
        if forms or (len(sides) == 2 and any(look_like_forms(*pair) for pair in product(*sides))):
            if options.bootstrap:
                raise InputError(
                    "--bootstrap tests fits of the same data, and these are forms. Leave it out."
                )
            comparison = _of_forms(every, sides)
        else:
            comparison = _of_fits(every, options)
        if out is not None:
            comparison.write(out)
    return comparison


def _weighed_by(candidates: list[ComparedFit], findings: list[Finding], forms: bool) -> ComparedFit | None:
    """The first result that still has its weights. Only two forms need the clusters, for McNemar's test."""
    first = candidates[0]
    if not (first.outcome.weighted or (forms and first.summary.settings.get("psu"))):
        return None
    weighed_by = next((fit for fit in candidates if fit.rows_read is not None), None)
    if weighed_by is None:
        findings.append(
            note(
                "weights_not_at_hand",
                "The responses of the run are not at hand, and with them the weights, frequencies or "
                "clusters, so in the agreement and the correlations each row counts once.",
            )
        )
    return weighed_by


def _agreement(pairs: list[Pair], findings: list[Finding]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The tables of the agreement and of the correlations."""
    agreement = [row for pair in pairs for row in pair.agreement()]
    correlations = [row for pair in pairs for row in pair.correlations()]
    if any(row.kappa is None for row in agreement):
        findings.append(
            note(
                "empty_agreement",
                "κ is empty where both put everybody in one category, or nobody is classified by both.",
            )
        )
    if any(row.correlation is None for row in correlations):
        findings.append(
            note("empty_agreement", "A correlation is empty where a skill has one value for everybody.")
        )
    return (
        pl.DataFrame(agreement, tables.AGREEMENT.schema, orient="row"),
        pl.DataFrame(correlations, tables.CORRELATIONS.schema, orient="row"),
    )


def _of_fits(every: list[ComparedFit], options: BootstrapTestOptions) -> Comparison:
    first = every[0]
    findings = []
    for other in every[1:]:
        if reason := difference(first, other):
            raise InputError(
                f"{first.name!r} and {other.name!r} are not fits of the same data: {reason}. Fit both to the "
                "same responses; or, if the same IDs took two forms or one form twice, add --forms."
            )
    if unfinished := [fit.name for fit in every if not fit.summary.converged]:
        findings.append(
            concern(
                "not_converged",
                f"These fits have not converged, so their figures may improve: {listing(unfinished)}.",
            )
        )
    if first.summary.settings.get("weight"):
        findings.append(
            note(
                "weighted_criteria",
                "Under sampling weights, AIC and BIC are only a guide. See `gdmkit cross-validate`.",
            )
        )
    weighed_by = _weighed_by(every, findings, forms=False)
    pairs = [Pair(one, other, weighed_by, by_id=False) for one, other in combinations(every, 2)]
    agreement, correlations = _agreement(pairs, findings)
    tests = [likelihood_ratio(*pair, options.bootstrap, options.seed) for pair in combinations(every, 2)]
    if options.bootstrap and not any(test.p is not None and test.df is None for test in tests):
        text = "No sample was drawn for --bootstrap: the chi-square test holds, or no test can be made."
        findings.append(note("no_bootstrap", text))
    figures = list(tables.MODELS.columns)[1:]
    models = [(fit.name, *(getattr(fit.summary, figure) for figure in figures)) for fit in every]
    return Comparison(
        models=pl.DataFrame(models, tables.MODELS.schema, orient="row"),
        tests=pl.DataFrame(tests, tables.LIKELIHOOD_RATIO.schema, orient="row"),
        agreement=agreement,
        correlations=correlations,
        crosstab=None,
        forms=False,
        findings=findings,
        _fits=every,
    )


def _of_forms(every: list[ComparedFit], sides: list[list[ComparedFit]]) -> Comparison:
    """Each result of the first form beside each of the second, under the first's weights."""
    if len(sides) != 2:
        raise InputError(f"--forms takes the results of two forms, and these are of {len(sides)}.")
    if skilless := [fit.name for fit in every if not fit.summary.skills]:
        raise InputError(
            f"{listing(skilless)} has only latent classes, which need not be the same on two forms. Compare "
            "models of skills or of an ability."
        )
    pairs = []
    findings: list[Finding] = []
    for first, second in product(*sides):
        if (first.numbered or second.numbered) and first.hashes != second.hashes:
            raise InputError(
                f"{(first if first.numbered else second).name!r} has no ID column, and the rows of two files "
                "need not be the same examinees. Run both again with --id."
            )
        pairs.append(Pair(first, second, _weighed_by([first], findings, forms=True), by_id=True))
        findings.insert(0, note("paired", _pairing(first, second, pairs[-1])))
        if common := len(first.columns.keys() & second.columns.keys()):
            text = (
                f"The forms share {counted(common, 'item')}; a response that counts in both adds agreement."
            )
            findings.append(note("shared_items", text))
    agreement, correlations = _agreement(pairs, findings)
    return Comparison(
        models=pl.DataFrame(schema=tables.MODELS.schema),
        tests=pl.DataFrame(schema=tables.LIKELIHOOD_RATIO.schema),
        agreement=agreement,
        correlations=correlations,
        crosstab=_crosstab(pairs),
        forms=True,
        findings=list(dict.fromkeys(findings)),
        _fits=every,
    )


def _crosstab(pairs: list[Pair]) -> pl.DataFrame:
    rows = [row for pair in pairs for row in pair.crosstab()]
    table = pl.DataFrame(rows, tables.CROSSTAB.schema, orient="row")
    if not any(pair.weighted for pair in pairs):
        table = table.with_columns(pl.col("examinees").round().cast(pl.Int64))
    results = list(tables.CROSSTAB.optional)
    return table if table.n_unique(results) > 1 else table.drop(results)


def _pairing(first: ComparedFit, second: ComparedFit, pair: Pair) -> str:
    if not len(pair):
        raise InputError(
            f"{first.name!r} and {second.name!r} are not fits of the same data, and no ID has responses in "
            "both. For two forms, give both the same --id column."
        )
    if pair.examinees < (min_unit := max(first.min_unit, second.min_unit)):
        raise InputError(
            f"No figure is written about fewer than {min_unit} examinees, and fewer took both forms. "
            "Add more responses, or lower `min_unit` in both specs."
        )
    rows = first.summary.rows, second.summary.rows
    text = f"{counted(len(pair), 'ID')} took both forms, of {rows[0]:,} and {rows[1]:,} rows."
    if len(pair) < max(rows):
        text += " The others took one form, or have a repeated or blank ID, no responses or no weight."
    return text
