"""Diagnostic measurement with the general diagnostic model and its family."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gdmkit.base.errors import GateError, GdmkitError, InputError
from gdmkit.base.forks import watch_forks

if TYPE_CHECKING:
    from gdmkit import plots as plots
    from gdmkit.base.engine import __version__
    from gdmkit.base.findings import Finding
    from gdmkit.commands.building import build
    from gdmkit.commands.checking import check
    from gdmkit.commands.checking.findings import Check
    from gdmkit.commands.comparison import Comparison, CrossValidation, compare, cross_validate
    from gdmkit.commands.diagnostics import Diagnostics, diagnose
    from gdmkit.commands.example import demo
    from gdmkit.commands.fitting import Fit, fit
    from gdmkit.commands.growth import Growth, growth
    from gdmkit.commands.linking import Link, link
    from gdmkit.commands.model import Model, load, score, simulate
    from gdmkit.commands.planning import Plan, plan
    from gdmkit.commands.reporting import ClassPages, Feedback, feedback, report
    from gdmkit.commands.scaling import scale
    from gdmkit.commands.selection import Proposal, select
    from gdmkit.commands.simulation import Simulation
    from gdmkit.commands.surveying import Survey, survey
    from gdmkit.commands.verifying import Verification, verify
    from gdmkit.results.scores import Scores
    from gdmkit.scorer import Scorer

_EXPORTS = {
    "commands.building": ["build"],
    "commands.checking": ["Check", "check"],
    "commands.comparison": ["Comparison", "CrossValidation", "compare", "cross_validate"],
    "commands.diagnostics": ["Diagnostics", "diagnose"],
    "base.engine": ["__version__"],
    "base.findings": ["Finding"],
    "commands.example": ["demo"],
    "commands.fitting": ["Fit", "fit"],
    "commands.growth": ["Growth", "growth"],
    "commands.linking": ["Link", "link"],
    "commands.model": ["Model", "load", "score", "simulate"],
    "commands.planning": ["Plan", "plan"],
    "commands.reporting": ["ClassPages", "Feedback", "feedback", "report"],
    "commands.scaling": ["scale"],
    "scorer": ["Scorer"],
    "results.scores": ["Scores"],
    "commands.selection": ["Proposal", "select"],
    "commands.simulation": ["Simulation"],
    "commands.surveying": ["Survey", "survey"],
    "commands.verifying": ["Verification", "verify"],
}

# Without `plots`, so that `from gdmkit import *` and help() need no matplotlib.
__all__ = [
    "Check",
    "ClassPages",
    "Comparison",
    "CrossValidation",
    "Diagnostics",
    "Feedback",
    "Finding",
    "Fit",
    "GateError",
    "GdmkitError",
    "Growth",
    "InputError",
    "Link",
    "Model",
    "Plan",
    "Proposal",
    "Scorer",
    "Scores",
    "Simulation",
    "Survey",
    "Verification",
    "__version__",
    "build",
    "check",
    "compare",
    "cross_validate",
    "demo",
    "diagnose",
    "feedback",
    "fit",
    "growth",
    "link",
    "load",
    "plan",
    "report",
    "scale",
    "score",
    "select",
    "simulate",
    "survey",
    "verify",
]

watch_forks()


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
