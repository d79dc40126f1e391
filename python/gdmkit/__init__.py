"""Diagnostic measurement with the general diagnostic model and its family."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gdmkit.errors import GdmkitError, InputError

if TYPE_CHECKING:
    from gdmkit import plots as plots
    from gdmkit.building import build
    from gdmkit.checking import check
    from gdmkit.checking.findings import Check
    from gdmkit.comparison import Comparison, CrossValidation, compare, cross_validate
    from gdmkit.diagnostics import Diagnostics, diagnose
    from gdmkit.engine import __version__
    from gdmkit.example import demo
    from gdmkit.fitting import Fit, fit
    from gdmkit.model import Model, load, score, simulate
    from gdmkit.planning import Plan, plan
    from gdmkit.reporting import Feedback, feedback, report
    from gdmkit.results import Scores
    from gdmkit.simulation import Simulation
    from gdmkit.surveying import Survey, survey

_EXPORTS = {
    "building": ["build"],
    "checking": ["Check", "check"],
    "comparison": ["Comparison", "CrossValidation", "compare", "cross_validate"],
    "diagnostics": ["Diagnostics", "diagnose"],
    "engine": ["__version__"],
    "example": ["demo"],
    "fitting": ["Fit", "fit"],
    "model": ["Model", "load", "score", "simulate"],
    "planning": ["Plan", "plan"],
    "reporting": ["Feedback", "feedback", "report"],
    "results": ["Scores"],
    "simulation": ["Simulation"],
    "surveying": ["Survey", "survey"],
}

# Without `plots`, so that `from gdmkit import *` and help() need no matplotlib.
__all__ = [
    "Check",
    "Comparison",
    "CrossValidation",
    "Diagnostics",
    "Feedback",
    "Fit",
    "GdmkitError",
    "InputError",
    "Model",
    "Plan",
    "Scores",
    "Simulation",
    "Survey",
    "__version__",
    "build",
    "check",
    "compare",
    "cross_validate",
    "demo",
    "diagnose",
    "feedback",
    "fit",
    "load",
    "plan",
    "report",
    "score",
    "simulate",
    "survey",
]


def __getattr__(name: str) -> Any:
    # On demand, so that the command line can answer --help without loading polars.
    if name == "plots":
        return import_module(f"{__name__}.plots")
    for home, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
