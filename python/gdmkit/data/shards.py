"""Values that stay where they were computed: one in this process, or many on a cluster's workers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

from gdmkit.data.responses import Source
from gdmkit.design.coding import Coding

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")
P = ParamSpec("P")


class Shards(Protocol[T_co]):
    """On a cluster the function, its arguments and what `gather` returns are pickled. The values are not."""

    def map(
        self, function: Callable[Concatenate[T_co, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> "Shards[R]":
        """The function of each value, kept beside it."""

    def gather(
        self, function: Callable[Concatenate[T_co, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> list[R]:
        """The function of each value, brought here in order."""


@dataclass(frozen=True)
class Local(Shards[T]):
    value: T

    def map(self, function: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> Shards[R]:
        return Local(function(self.value, *args, **kwargs))

    def gather(self, function: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> list[R]:
        return [function(self.value, *args, **kwargs)]


@dataclass(frozen=True)
class Gathered(Shards[T]):
    """A cluster's values in this process, as a pickled result has them."""

    values: list[T]

    def map(self, function: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> Shards[R]:
        return Gathered(self.gather(function, *args, **kwargs))

    def gather(self, function: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> list[R]:
        return [function(value, *args, **kwargs) for value in self.values]


class Part(NamedTuple):
    """The sources that one shard reads."""

    number: int
    sources: list[Source]
    coding: Coding
    whole: bool
    """They are all the data, so the reader can apply the rules on the whole."""
