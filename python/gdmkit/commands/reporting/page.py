"""The parts that a page is made of, and the step from them to HTML."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal, TypeAlias

from gdmkit.base.errors import InputError
from gdmkit.results.text_table import number

Tone: TypeAlias = Literal["good", "caution", "problem", "plain"]

_MODEL_NAMES = {
    "gdm-nominal": "nominal general diagnostic",
    "rasch": "Rasch",
    "pcm": "partial credit",
    "gpcm": "generalised partial credit",
    "facets": "many-facet Rasch",
    "lca": "latent class",
    "gdina": "G-DINA",
    "lcdm": "log-linear diagnostic",
    "llm": "linear logistic",
    "acdm": "additive diagnostic",
    "rrum": "reduced reparameterised unified",
    "gdm": "general diagnostic",
}
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""
    """An interval or a standard error, in smaller type."""
    marked: bool = False
    shade: float = 0
    """From 0 to 1: how dark its ground is."""


@dataclass(frozen=True)
class Grid:
    """A table. `words` is the number of columns at the left that hold text."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    title: str = ""
    note: str = ""
    words: int = 1

    @property
    def kept(self) -> list[int]:
        """The columns that have a value."""
        texts = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in self.rows]
        return [at for at in range(len(self.header)) if at == 0 or any(row[at] for row in texts)]


@dataclass(frozen=True)
class Picture:
    svg: str
    caption: str


@dataclass(frozen=True)
class Command:
    line: str


@dataclass(frozen=True)
class Finding:
    tone: Tone
    headline: str
    detail: str = ""


Block: TypeAlias = str | Grid | Picture | Command


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    blocks: list[Block]
    findings: list[Finding] = field(default_factory=list)


def interval(estimate: float | None, lower: float | None, upper: float | None, digits: int = 3) -> Cell:
    dash = " to " if lower is not None and lower < 0 else "–"
    aside = "" if lower is None or upper is None else f"{number(lower, digits)}{dash}{number(upper, digits)}"
    return Cell(number(estimate, digits), aside)


def p_value(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else number(value)


def percent(share: float, digits: int = 0) -> str:
    """Never all or none by rounding alone."""
    step = 10.0 ** -(digits + 2)
    if 0 < share < step / 2:
        return f"under {step:.{digits}%}"
    return f"over {1 - step:.{digits}%}" if 1 - step / 2 <= share < 1 else f"{share:.{digits}%}"


def span(values: Iterable[float], form: str = ".2f") -> str:
    """From the least to the greatest."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(value, form) for value in (ordered[0], ordered[-1])))


def spelled(count: int, noun: str, plural: str = "") -> str:
    name = noun if count == 1 else plural or f"{noun}s"
    return f"{_NUMBERS[count]} {name}" if count < len(_NUMBERS) else f"{count:,} {name}"


def model_name(model: str) -> str:
    """As the field writes it."""
    return f"{_MODEL_NAMES.get(model, model.upper())} model"


def opening(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def series(names: Iterable[str], most: int = 6) -> str:
    """Names as a sentence lists them."""
    every = list(names)
    shown = every if len(every) <= most + 1 else [*every[:most], f"{len(every) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def rest(shown: int, count: int, file: str) -> str:
    """Where the rows are that a table leaves out."""
    return f" The first {shown:,} of {count:,} are shown; {file} has all." * (count > shown)


def require(module: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"Pages and plots need {module}. To get it, run: pip install 'gdmkit[report]'")


def render(template: str, **values: Any) -> str:
    require("jinja2")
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
    return environment.get_template(template).render(**values)
