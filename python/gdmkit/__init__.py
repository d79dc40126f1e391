"""Diagnostic measurement with the general diagnostic model and its family."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gdmkit.errors import GdmkitError, InputError

if TYPE_CHECKING:
    from gdmkit.building import build
    from gdmkit.checking import check
    from gdmkit.comparison import compare, cross_validate
    from gdmkit.diagnostics import diagnose
    from gdmkit.engine import __version__
    from gdmkit.example import demo
    from gdmkit.fitting import Fit, fit
    from gdmkit.model import Model, load, score, simulate
    from gdmkit.planning import plan
    from gdmkit.reporting import feedback, report
    from gdmkit.results import Scores
    from gdmkit.surveying import survey

_HOMES = {
    "Fit": "fitting",
    "Model": "model",
    "Scores": "results",
    "__version__": "engine",
    "build": "building",
    "check": "checking",
    "compare": "comparison",
    "cross_validate": "comparison",
    "demo": "example",
    "diagnose": "diagnostics",
    "feedback": "reporting",
    "fit": "fitting",
    "load": "model",
    "plan": "planning",
    "report": "reporting",
    "score": "model",
    "simulate": "model",
    "survey": "surveying",
}

__all__ = [
    "Fit",
    "GdmkitError",
    "InputError",
    "Model",
    "Scores",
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
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
