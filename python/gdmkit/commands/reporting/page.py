"""The parts that a page is made of, and the step from them to HTML."""

import re
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding
from gdmkit.results.text_table import Cell, TextTable, number

if TYPE_CHECKING:
    import jinja2

_MODEL_NAMES = {
    "gdm-nominal": "nominal general diagnostic",
    "rasch": "Rasch",
    "pcm": "partial credit",
    "gpcm": "generalised partial credit",
    "grm": "graded response",
    "facets": "many-facet Rasch",
    "lca": "latent class",
    "gdina": "G-DINA",
    "lcdm": "log-linear diagnostic",
    "llm": "linear logistic",
    "acdm": "additive diagnostic",
    "rrum": "reduced reparameterised unified",
    "gdm": "general diagnostic",
}


@dataclass(frozen=True)
class Picture:
    svg: str
    caption: str


@dataclass(frozen=True)
class Command:
    line: str


Block: TypeAlias = str | TextTable | Picture | Command


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    blocks: list[Block]
    findings: list[Finding] = field(default_factory=list)
    """Those that it explains."""
    sound: list[str] = field(default_factory=list)
    """The checks that found nothing."""
    results: list[str] = field(default_factory=list)
    """What describes the examinees, and is no check."""


def interval(estimate: float | None, lower: float | None, upper: float | None, digits: int = 3) -> Cell:
    dash = " to " if lower is not None and lower < 0 else "–"
    aside = "" if lower is None or upper is None else f"{number(lower, digits)}{dash}{number(upper, digits)}"
    return Cell(number(estimate, digits), aside)


def model_name(model: str) -> str:
    """As the field writes it."""
    return f"{_MODEL_NAMES.get(model, model.upper())} model"


def rest(shown: int, count: int, file: str) -> str:
    """Where the rows are that a table leaves out."""
    return f" The first {shown:,} of {count:,} are shown; {file} has all." if count > shown else ""


def require(module: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"Pages and plots need {module}. To get it, run: pip install 'gdmkit[report]'")


def render(template: str, **values: Any) -> str:
    require("jinja2")
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> "jinja2.Environment":
    """It keeps the templates compiled."""
    import jinja2
    from markupsafe import Markup, escape

    def prose(text: str) -> Markup:
        """Text in which only the names of our own commands are marked up."""
        return Markup(re.sub(r"`((?:gdmkit |--)[a-z -]+)`", r"<code>\1</code>", str(escape(text))))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gdmkit.commands.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "prose": prose}
    return environment
