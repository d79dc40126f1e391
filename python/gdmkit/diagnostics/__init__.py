"""Item, model and person fit, Q-matrix validation, DIF, drift, and the comparison with one ability."""

from gdmkit.diagnostics.diagnosing import diagnose
from gdmkit.diagnostics.result import Diagnostics, ModelFit

__all__ = ["Diagnostics", "ModelFit", "diagnose"]
