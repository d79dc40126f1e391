"""What runs on a cluster's worker. It imports little, because the scheduler loads it too."""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from distributed import get_worker


class Step(NamedTuple):
    """A function of each shard's value. Its result is kept under `key`."""

    key: int
    call: bytes
    """The function, its arguments and its keywords, pickled."""


class Recipe(NamedTuple):
    """All that a worker needs to make some shards' values from nothing."""

    origins: dict[int, Callable[[], Any]]
    steps: list[Step]


class Order(NamedTuple):
    """Take `step` from the value `source` of some shards."""

    shards: list[int]
    source: int
    step: Step
    keep: bool
    """The results stay on the worker, and are not returned."""
    in_use: set[int]
    recipe: Recipe | None = None


ORIGIN = 0
"""The key of the value that a shard starts with."""


class Store:
    """A worker's values, by key and shard. Dask frees it with the client, even one that was killed."""

    def __init__(self) -> None:
        self.values: dict[tuple[int, int], Any] = {}

    def __reduce__(self) -> tuple[type["Store"], tuple[()]]:
        # Not all of the engine's objects can be pickled. A store that Dask moves or spills arrives empty.
        return Store, ()


def carry_out(store: Store, pickled: bytes) -> list[Any] | None:
    """The result for each shard, or None if the worker lacks a value and needs the recipe."""
    from gdmkit.base import engine

    order: Order = pickle.loads(pickled)
    values = store.values = {
        place: value for place, value in store.values.items() if place[0] in order.in_use
    }
    lacking = [shard for shard in order.shards if (order.source, shard) not in values]
    with engine.threads(get_worker().state.nthreads):
        if lacking:
            if order.recipe is None:
                return None
            _rebuild(values, lacking, order.recipe, order.in_use)
        function = _loaded(order.step)
        results = {shard: function(values[order.source, shard]) for shard in order.shards}
    if order.keep:
        values.update({(order.step.key, shard): result for shard, result in results.items()})
    return [None if order.keep else result for result in results.values()]


def _loaded(step: Step) -> Callable[[Any], Any]:
    function, args, keywords = pickle.loads(step.call)
    return lambda value: function(value, *args, **keywords)


def _rebuild(values: dict[tuple[int, int], Any], shards: list[int], recipe: Recipe, in_use: set[int]) -> None:
    keys, functions = [ORIGIN, *(step.key for step in recipe.steps)], [*map(_loaded, recipe.steps)]
    for shard in shards:
        if not any((key, shard) in values for key in keys):
            values[ORIGIN, shard] = recipe.origins[shard]()
        last = max(at for at, key in enumerate(keys) if (key, shard) in values)
        value = values[keys[last], shard]
        for key, function in zip(keys[last + 1 :], functions[last:], strict=True):
            value = function(value)
            if key in in_use:
                values[key, shard] = value
