"""A model of facets knows every rating of its items by its raters, also one that nobody has had yet."""

from collections.abc import Iterable

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.design.compiled import Compiled


def with_ratings(compiled: Compiled, columns: Iterable[str]) -> Compiled:
    """The model with a slot for each of these response columns."""
    description = compiled.description
    if not description.facets:
        return compiled
    known = set(description.ratings)
    new = [column for column in columns if column not in known]
    for rating in new:
        levels = rating.split("|")[1:]
        if len(levels) != len(description.facets) or any(
            level not in severities
            for level, severities in zip(levels, description.facets.values(), strict=True)
        ):
            raise InputError(
                f"The model has no severity for {rating!r}: it knows "
                + "; ".join(f"{facet} {listing(levels)}" for facet, levels in description.facets.items())
                + ". Fit the new levels with --anchor."
            )
    if not new:
        return compiled
    return Compiled(description.model_copy(update={"ratings": [*description.ratings, *new]}))
