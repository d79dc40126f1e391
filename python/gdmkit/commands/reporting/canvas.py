"""matplotlib, loaded so that it writes nothing to the home folder, and the look that all the plots share."""

import atexit
import io
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.commands.reporting.page import require
from gdmkit.io.folder import Place, replacing_file
from gdmkit.results.text_table import printable


def _load() -> None:
    """matplotlib makes its settings folder and font cache on import, and remembers where."""
    require("matplotlib")
    if "matplotlib" in sys.modules or os.environ.get("MPLCONFIGDIR"):
        return
    os.environ["MPLCONFIGDIR"] = folder = tempfile.mkdtemp(prefix="gdmkit-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        import_module("matplotlib.font_manager")
        import_module("matplotlib").get_configdir()
    finally:
        del os.environ["MPLCONFIGDIR"]


_load()

import matplotlib  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.colors import LinearSegmentedColormap, PowerNorm  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.ticker import MaxNLocator, PercentFormatter  # noqa: E402

__all__ = ["Axes", "Figure", "MaxNLocator", "PercentFormatter"]

WIDTH = 7.6
INK, GREY, PALE, BLUE, ORANGE = "#1f2933", "#66727f", "#e1e6eb", "#1f5f99", "#c8571b"
SERIES = list(zip((INK, BLUE, ORANGE, "#2a8a6b", "#8a5aa8", "#a68500"), "Dos^vP", strict=True))
"""Colours with markers, so that series can be told apart in grey print."""
_DENSITY = LinearSegmentedColormap.from_list("density", ["#cfe0f0", "#5b97c9", "#0d3558"])

_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 8.5,
    "text.color": INK,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.labelcolor": INK,
    "axes.edgecolor": "#a9b3bd",
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "figure.labelsize": 8.5,
    "grid.color": PALE,
    "grid.linewidth": 0.7,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "gdmkit",
    "svg.image_inline": True,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("color", GREY), ("major.size", 2.5))},
    **{f"{axis}tick.labelsize": 8 for axis in "xy"},
}


class _Figure(Figure):
    """A notebook shows it though pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return _rendered(self, "png", dpi=110)


@contextmanager
def styled() -> Iterator[None]:
    """Also a decorator. The caller's own settings are back afterwards."""
    with matplotlib.rc_context(_STYLE):
        yield


@contextmanager
def defaults() -> Iterator[None]:
    """matplotlib's own settings, so that a report looks the same whatever the caller's are."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        yield


def figure(height: float, width: float = WIDTH) -> Figure:
    return _Figure(figsize=(width, height), layout="constrained")


def panels(count: int, across: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """Small multiples in rows as even as may be; `height` is that of a row."""
    down = ceil(count / across)
    across = ceil(count / down)
    sheet = figure(down * height + 0.45, min(WIDTH, 1 + 3.3 * across))
    axes: list[Axes] = list(sheet.subplots(down, across, squeeze=False, **shared).flat)
    for at in range(count, len(axes)):
        axes[at].remove()
        axes[at - across].tick_params(labelbottom=True)
    return sheet, axes[:count]


def legend_columns(labels: Iterable[str]) -> int:
    """How many entries of a legend fit side by side."""
    return 105 // (max(map(len, labels)) + 9)


def density(axes: Axes, counts: Floats, extent: tuple[float, float, float, float]) -> None:
    """Counts in bins of x by bins of y, darker for more. An empty bin stays white."""
    if counts.any():
        shown = np.ma.masked_equal(counts.T, 0)
        norm = PowerNorm(0.5, 0, np.quantile(shown.compressed(), 0.99))
        axes.imshow(shown, _DENSITY, norm, aspect="auto", interpolation="none", origin="lower", extent=extent)


def short(name: str, most: int = 26) -> str:
    """A name that fits a plot. Its end is kept, since that is where numbered names differ."""
    name = printable(name)
    return name if len(name) <= most else f"{name[: most - 7]}…{name[-6:]}"


def _rendered(sheet: Figure, form: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    with styled(), warnings.catch_warnings():
        if form == "svg":  # The browser draws the text, with the fonts that it has.
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            options["metadata"] = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        sheet.savefig(buffer, format=form, **options)
    return buffer.getvalue()


def svg(sheet: Figure) -> str:
    """An element for a page, which takes no XML prologue."""
    text = _rendered(sheet, "svg").decode()
    return text[text.index("<svg") :]


def save(figure: Figure, path: Place) -> None:
    """Write a figure as .svg, .png or .pdf, all at once."""
    form = Path(path).suffix.lower().removeprefix(".")
    if form not in ("svg", "png", "pdf"):
        raise InputError(f"Cannot write {path}: name a .svg, .png or .pdf file.")
    with replacing_file(path) as new:
        new.write_bytes(_rendered(figure, form, dpi=200))
