"""`build`: a model from published parameters, so that examinees can be scored without a fit."""

from collections.abc import Mapping, Sequence
from itertools import islice, product

from gdmkit.base import limits
from gdmkit.base.engine import VERSION
from gdmkit.base.errors import InputError
from gdmkit.base.findings import announce, look
from gdmkit.base.problems import listing, nearest
from gdmkit.base.records import validated
from gdmkit.base.words import fold
from gdmkit.commands.building import mirt
from gdmkit.commands.building.distribution import read_distribution
from gdmkit.commands.building.items import completed, q_from_slopes
from gdmkit.commands.building.outlines import outlined
from gdmkit.commands.building.table import Published, read_published
from gdmkit.commands.model import Model
from gdmkit.design import grids
from gdmkit.design.budget import refuse_too_large
from gdmkit.design.coding import Coding
from gdmkit.design.compiled import Compiled
from gdmkit.design.custom import tabulate
from gdmkit.design.description import ALL, FORMAT_VERSION, MIN_UNIT, Description, Item
from gdmkit.design.model_file import estimated, write_model
from gdmkit.io.folder import replacing_file
from gdmkit.io.selection import unscored_among
from gdmkit.options.coding import coding_of
from gdmkit.options.commands import BuildOptions, FitOptions
from gdmkit.options.declaration import taking
from gdmkit.options.item_kinds import ItemKinds
from gdmkit.options.model_options import ModelOptions, by_name, draft


@taking(BuildOptions)
def build(given: BuildOptions) -> Model:
    """Make a model from a table of item parameters: a fit's items.csv, or a row an item as papers print it.

    `profiles` is the distribution of profiles, as in profiles.csv or structure.csv; without it all are
    equally likely, and traits are standard normal. The keywords are those of `fit` that say what the
    parameters mean (`model`, `levels`, ...), how responses are read, and the rule. `out` names a file to
    write.
    """
    if given.items is None:
        raise InputError("Name a table of item parameters.")
    terms = {term for design in given.designs.values() if isinstance(design, Mapping) for term in design}
    published = read_published(given.items, terms)
    distribution = read_distribution(given.profiles)
    if given.facet and [*map(fold, given.facet)] != [*map(fold, published.severities)]:
        raise InputError(
            f"{published.origin} has severities for {listing(published.severities) or 'no facet'}. "
            "Leave out --facet."
        )
    model = given.model or _usual_model(published)
    options = given.as_options_of(FitOptions).replaced(
        model=model,
        item_models=published.models | given.item_models,
        q=q_from_slopes(published, model, given.polytomous == "sequential") if given.q is None else given.q,
        classes=published.classes,
        facet=list(published.severities),
        # On its usual grid a trait stays continuous, however its distribution is given.
        structure=distribution.structure if given.levels else None,
    )
    model_options = draft(options, None)
    coding = coding_of(options)
    announce(coding.findings)
    coding = coding.recorded(unscored=unscored_among(published.items, coding))
    if published.population and given.profiles is None and model_options.continuous:
        skills = [skill.name for skill in model_options.skills]
        distribution = read_distribution(mirt.structure_of(published.population, skills))
    values = {
        "format_version": FORMAT_VERSION,
        "gdmkit_version": VERSION,
        **{key: getattr(model_options, key) for key in Description.model_fields.keys() & vars(model_options)},
        "items": _outlines(published, model_options, options, coding),
        "facets": published.severities,
        "ratings": _ratings(published),
        "groups": [{"name": ALL, "share": 1}],
        "coding": coding,
        "min_unit": given.min_unit or MIN_UNIT,
    }
    bare = validated(Description, values)
    refuse_too_large(bare, 0, 0, None)
    values["structure"], groups = distribution.groups(bare)
    values["groups"] = groups
    values["items"] = completed(published, bare)
    if unknown := published.groups - {group.name for group in groups}:
        raise InputError(
            f"{published.origin} gives parameters to the groups {listing(sorted(unknown))}. "
            "Add --profiles, with a distribution for every group."
        )
    if len(groups) > 1 and coding.group is None:
        values["coding"] = coding.model_copy(update={"group": "group"})
    compiled = estimated(validated(Description, values))
    if not given.levels:
        compiled = _on_fine_grid(compiled)
    if given.out is not None:
        with replacing_file(given.out, [given.spec, *given.inputs()]) as new:
            write_model(compiled.description, new)
    return Model(compiled)


def _on_fine_grid(compiled: Compiled) -> Compiled:
    """A normal trait's default grid is refined for the whole test. Listed probabilities keep theirs."""
    if not (grids.takes_any_grid(compiled.description) and compiled.family.engine_name == "normal"):
        return compiled
    skills = grids.better_grid(compiled, compiled.parameters, grids.whole_test(compiled))
    if skills is None:
        return compiled
    description = grids.regridded(compiled.description, skills)
    refuse_too_large(description, 0, 0, None)
    return Compiled(description)


def _usual_model(published: Published) -> str:
    """The default of `fit`, unless the table names models or holds what that one cannot mean."""
    if published.models:
        return next(iter(published.models.values()))
    if published.of_mirt:
        raise InputError(
            f"{published.origin} is a table of mirt. Add --model: rasch, pcm, 2pl, gpcm, 3pl or grm."
        )
    names = {name for values in published.rows.values() for name in values}
    hints = {
        "guess": "dina or dino, or 3pl",
        "interaction": "gdina or lcdm",
        "penalty": "rrum",
        "probability": "lca",
        "difficulty": "rasch, pcm, 2pl, gpcm, grm or facets",
        "slope_theta": "rasch, pcm, 2pl, gpcm, grm or facets",
    }
    for start, models in hints.items():
        if any(name.startswith(start) for name in names):
            raise InputError(f"{published.origin} has {start!r} parameters. Add --model: {models}.")
    return "gdm"


def _outlines(
    published: Published, model_options: ModelOptions, options: FitOptions, coding: Coding
) -> list[Item]:
    names = published.items
    declared = coding.declared_categories()
    kinds = ItemKinds(model_options, options.item_models, names)
    designs = by_name(options.designs, names, "designs", "item")
    items = []
    for name, row in zip(names, _q_rows(published, model_options), strict=True):
        item = outlined(published, name, row, kinds, declared.get(fold(name), 2))
        terms = tabulate(name, designs[name], item.q, model_options.skills) if name in designs else None
        items.append(item.model_copy(update={"terms": terms}))
    return items


def _q_rows(published: Published, model_options: ModelOptions) -> Sequence[int | None]:
    """Each item's place in Q."""
    q = model_options.q
    names = published.items
    if q is None or not model_options.skills:
        return [None] * len(names)
    announce(q.findings)
    rows = range(len(q.entries))
    if q.items is None:
        if len(rows) != len(names):
            raise InputError(
                f"{q.origin} has {len(rows):,} rows and no item names, but {published.origin} has "
                f"{len(names):,} items. Give Q a first column of names."
            )
        return rows
    places = {fold(name): place for place, name in enumerate(q.items)}
    if absent := [name for name in names if fold(name) not in places]:
        raise InputError(f"{q.origin} has no row for {listing(absent)}. {nearest(absent[0], q.items)}")
    if len(places) > len(names):
        known = set(map(fold, names))
        left = [name for name in q.items if fold(name) not in known]
        text = f"These items of {q.origin} have no parameters, and are left out: {listing(left)}."
        announce([look("items_without_parameters", text, left)])
    return [places[fold(name)] for name in names]


def _ratings(published: Published) -> list[str]:
    """Every item with every level of the facets, as far as the limit. Scoring adds any others."""
    if not published.severities:
        return []
    ratings = product(*published.severities.values(), published.items)
    return ["|".join((item, *levels)) for *levels, item in islice(ratings, limits.ITEMS)]
