"""Which model and which Q rows each item gets, from --model, --polytomous, `item_models` and Q."""

from collections.abc import Mapping, Sequence
from typing import Any

from gdmkit.base.errors import InputError
from gdmkit.base.problems import counted
from gdmkit.design.description import ModelName
from gdmkit.design.models import MODELS
from gdmkit.options.model_options import ModelOptions, by_name


class ItemKinds:
    def __init__(
        self, options: ModelOptions, item_models: Mapping[str, ModelName], names: Sequence[str]
    ) -> None:
        self._options = options
        self._usual = item_models.get("*", options.model)
        named = {name: model for name, model in item_models.items() if name != "*"}
        self._named = by_name(named, names, "item_models", "item")

    def takes_steps(self, name: str) -> bool:
        """Whether the item is sequential if it has more than two scores."""
        keeps_its_model = name in self._named and MODELS[self._named[name]].polytomous
        return self._options.polytomous == "sequential" and not keeps_its_model

    def takes_many_scores(self, name: str) -> bool:
        return self.takes_steps(name) or MODELS[self._model(name, 3)].polytomous

    def _model(self, name: str, categories: int) -> ModelName:
        polytomous = self._options.polytomous
        if name in self._named or categories == 2 or polytomous is None or polytomous == "sequential":
            return self._named.get(name, self._usual)
        return polytomous

    def step_rows(self, name: str, row: int | None, categories: int) -> list[list[float]] | None:
        """The item's Q row for each step, if Q numbers them. Steps that lead beyond its scores drop out."""
        q = self._options.q
        if q is None or row is None or row not in q.steps:
            return None
        if len(q.steps[row]) < categories - 1:
            raise InputError(
                f"Item {name!r} has scores up to {categories - 1}, but {q.origin} gives it "
                f"{counted(len(q.steps[row]), 'step')}. Add a row for each, or give it one row with no step."
            )
        rows: list[list[float]] = q.steps[row][: categories - 1].tolist()
        return rows

    def fields(self, name: str, row: int | None, categories: int) -> dict[str, Any]:
        """An `Item`'s, as far as the options decide them. `row` is the item's place in Q."""
        options = self._options
        steps = self.step_rows(name, row, categories)
        if steps:
            q = [max(entries) for entries in zip(*steps, strict=True)]
        elif options.q is None or row is None:
            q = [1.0] * len(options.skills)
        else:
            q = options.q.entries[row].tolist()
        sequential = categories > 2 and self.takes_steps(name)
        return {
            "name": name,
            "model": self._model(name, categories),
            "categories": categories,
            "q": q,
            "steps": (steps or [q] * (categories - 1)) if sequential else None,
        }
