"""`demo`: a simulated four-skill test, written out as users' files look, and fitted."""

from pathlib import Path

import numpy as np
import polars as pl

from gdmkit.base.engine import VERSION
from gdmkit.base.forks import refuse_after_fork
from gdmkit.commands.fitting import Fit, fit
from gdmkit.commands.model import Model
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL, FORMAT_VERSION, Description, Distribution, Group, Item, Skill
from gdmkit.io.audit import Call
from gdmkit.io.folder import replacing
from gdmkit.io.writing import write_table
from gdmkit.options.values import Place

_SKILLS = ["vocabulary", "detail", "inference", "synthesis"]
_ITEMS, _EXAMINEES = 36, 3000


def _true_model() -> Description:
    rng, items = np.random.default_rng(2005), []
    for j in range(_ITEMS):
        needed = [j % 4] if j < 16 else sorted(rng.choice(4, 2, replace=False).tolist())
        slopes = {f"slope_{_SKILLS[k]}": rng.normal(1, 0.2) for k in needed}
        q, parameters = [float(k in needed) for k in range(4)], {"intercept": rng.normal(0, 0.8)} | slopes
        items.append(Item(name=f"item{j + 1:02}", model="gdm", categories=2, q=q, parameters=[parameters]))
    # One ability lies behind all four skills, which grow harder in turn.
    structure = {f"slope_{skill}": 1.5 for skill in _SKILLS}
    structure |= {f"intercept_{skill}": 0.9 - 0.5 * k for k, skill in enumerate(_SKILLS)}
    return Description(
        format_version=FORMAT_VERSION,
        gdmkit_version=VERSION,
        model="gdm",
        skills=[Skill(name=skill, levels=[-1, 1]) for skill in _SKILLS],
        structure="higher-order",
        items=items,
        groups=[Group(name=ALL, share=1, classes=[Distribution(proportion=1, parameters=structure)])],
    )


def demo(out: Place = "gdmkit-demo") -> Fit:
    """Write `responses.csv`, `q.csv` and `truth.csv` into a folder, with the result of their fit."""
    refuse_after_fork()
    description, folder = _true_model(), Path(out)
    simulation = Model(Compiled(description)).simulate(_EXAMINEES)
    q = pl.DataFrame(
        [(item.name, *map(int, item.q)) for item in description.items], ["item", *_SKILLS], orient="row"
    )
    with replacing(folder, Call("demo")) as new:
        for name, table in {"responses": simulation.responses, "q": q, "truth": simulation.truth}.items():
            write_table(table, new / f"{name}.csv")
    return fit(folder / "responses.csv", folder / "q.csv", out=folder)
