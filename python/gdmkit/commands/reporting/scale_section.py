"""The sections of a report on a trait's scale and levels, and on its conversion table and information."""

from pathlib import Path
from threading import Event

import polars as pl

from gdmkit.base.problems import counted
from gdmkit.base.tables import MODEL
from gdmkit.commands.reporting import population, scale_charts
from gdmkit.commands.reporting.canvas import svg
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Block, Picture, Section
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL
from gdmkit.design.model_file import read_model
from gdmkit.design.scales import Scale
from gdmkit.design.unscored import without_unscored
from gdmkit.io.sources import digest
from gdmkit.measures.conversion import conversion_findings
from gdmkit.results.text_table import Row, TextTable, number
from gdmkit.results.wording import percent, series

_MOST_TOTALS = 101
_ESTIMATES = {
    "eap": "the posterior mean (EAP)",
    "map": "the posterior mode (MAP)",
    "mle": "the maximum-likelihood estimate",
    "wle": "Warm's weighted likelihood estimate",
    "summed": "the posterior mean given the points",
}


def scale_and_levels(outcome: Outcome) -> Section | None:
    if (scale := outcome.summary.scale) is None:
        return None
    estimate = _ESTIMATES[outcome.summary.settings.get("estimator") or "eap"]
    text = f"A scale score is {scale.mean:g} + {scale.sd:g} × {estimate}, rounded"
    text += f" and kept within {scale.range[0]} to {scale.range[1]}." if scale.range else "."
    if not scale.performance:
        return Section("scale", "Scale scores", [text])
    cuts = series((f"{level.name} at {level.cut}" for level in scale.performance), 20)
    blocks: list[Block] = [f"{text} The levels begin: {cuts}."]
    results = []
    for trait in outcome.summary.skills:
        table = outcome.confusion.filter(skill=trait)
        if table.is_empty():
            continue
        of_trait = f" of {trait}" if len(outcome.summary.skills) > 1 else ""
        blocks += [_shares(outcome, scale, table, of_trait), _confusion(scale, table, of_trait)]
        if (right := outcome.overall("accuracy").get(trait)) is not None:
            results.append(f"The performance level{of_trait} is right for {percent(right)} of examinees.")
            if (alike := outcome.overall("consistency", "cui").get(trait)) is not None:
                results[-1] += f" A second sitting would agree for {percent(alike)}."
    return Section("scale", "Scale scores and performance levels", blocks, results=results)


def _shares(outcome: Outcome, scale: Scale, table: pl.DataFrame, of_trait: str) -> TextTable:
    shares = table.group_by("group", "assigned").agg(pl.col("proportion").sum())
    by_level = {(group, level): share for group, level, share in shares.iter_rows()}
    rows: list[Row] = [
        [
            "everybody" if group == ALL else f"group {group}",
            *(f"{by_level[group, level]:.1%}" for level in range(len(scale.level_names))),
        ]
        for group in population.shown_groups(outcome)
        if (group, 0) in by_level
    ]
    return TextTable(["", *scale.level_names], rows, f"Share given each level{of_trait}")


def _confusion(scale: Scale, table: pl.DataFrame, of_trait: str) -> TextTable:
    names = scale.level_names
    shares = (
        table.filter(group=ALL).sort("level", "assigned")["proportion"].to_numpy().reshape(len(names), -1)
    )
    rows: list[Row] = [
        [name, *(f"{share:.1%}" for share in (*row, row.sum()))]
        for name, row in zip(names, shares, strict=True)
    ]
    note = "Each cell is the expected share of all the examinees with that true level and that level given."
    return TextTable(["true level", *names, "all"], rows, f"True levels{of_trait} and those given", note)


def _form(outcome: Outcome) -> Compiled | None:
    """The model as it scored: in a fit's folder, or where a scoring found it if it is still the same."""
    summary = outcome.summary
    paths = [outcome.folder / MODEL.name] if outcome.fitted and outcome.folder else []
    for source in summary.inputs:
        path = Path(source.name)
        if source.role == "model" and path.is_file() and digest(path, Event()) == source.sha256:
            paths.append(path)
    if not (paths and paths[0].is_file()):
        return None
    description = read_model(paths[0]).description
    used = {key: value for key, value in summary.settings.items() if key in ("estimator", "scoring_prior")}
    whole = Compiled(description.model_copy(update={"rule": description.rule.model_copy(update=used)}))
    return without_unscored(whole, {item.name for item in description.items}.difference(summary.items))


def conversion_and_information(outcome: Outcome) -> Section | None:
    if not (outcome.continuous and len(outcome.summary.skills) == 1) or (form := _form(outcome)) is None:
        return None
    tables = scale_charts.tables_of(form)
    assert tables.conversion is not None
    blocks: list[Block] = [
        f"This is for somebody who answers all the {counted(len(form.description.columns), 'item')}. For a "
        "booklet or a shorter form, use `gdmkit plan` with `--items`."
    ]
    if tables.information is not None:
        caption = "How precisely the items measure at each place, and the points expected there."
        if tables.scale and tables.scale.performance:
            caption += " The dashed lines are the cuts."
        blocks.append(Picture(svg(scale_charts.information(tables)), caption))
    if len(tables.conversion) <= _MOST_TOTALS:
        caption = "What each total of points converts to, and how many of the model's population earn it."
        blocks.append(Picture(svg(scale_charts.conversion(tables)), caption))
        rows: list[Row] = [
            [
                str(points),
                number(theta),
                number(se),
                _whole(score),
                number(error, 1),
                level or "",
                number(share, 4),
            ]
            for points, theta, se, score, error, level, share in tables.conversion.iter_rows()
        ]
        header = ["points", "θ", "error", "scale score", "its error", "level", "share"]
        note = " ".join(finding.text for finding in conversion_findings(form.description))
        blocks.append(TextTable(header, rows, "Conversion table", note))
    else:
        blocks.append(f"`gdmkit plan` writes the conversion table of the {len(tables.conversion):,} totals.")
    return Section("conversion", "Information and conversion", blocks)


def _whole(score: int | None) -> str:
    return "" if score is None else str(score)
