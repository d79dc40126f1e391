"""Item, model and person fit, Q-matrix validation, DIF, drift, and the comparison with one ability."""

from gdmkit.commands.diagnostics.diagnosing import diagnose
from gdmkit.commands.diagnostics.result import Diagnostics, ModelFit

__all__ = ["Diagnostics", "ModelFit", "diagnose"]
