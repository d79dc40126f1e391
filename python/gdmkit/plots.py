"""The report's plots, as functions that return matplotlib figures. They need the extra `report`.

A `result` is what `fit`, `score` or `diagnose` returned, or the folder that it wrote."""

from gdmkit.commands.reporting.canvas import save
from gdmkit.commands.reporting.cell_chart import item_probabilities
from gdmkit.commands.reporting.charts import accuracy, certainty, convergence, mastery, means, profiles
from gdmkit.commands.reporting.clouds import (
    form_against_form,
    skill_against_ability,
    skill_against_score,
    skill_against_skill,
)
from gdmkit.commands.reporting.item_charts import item_fit, item_quality
from gdmkit.commands.reporting.scale_charts import conversion, information

__all__ = [
    "accuracy",
    "certainty",
    "convergence",
    "conversion",
    "form_against_form",
    "information",
    "item_fit",
    "item_probabilities",
    "item_quality",
    "mastery",
    "means",
    "profiles",
    "save",
    "skill_against_ability",
    "skill_against_score",
    "skill_against_skill",
]
