"""Reads an HTML page as a test needs it, and draws a small test to make pages of."""

from html.parser import HTMLParser

import numpy as np
import polars as pl

ITEMS = [f"i{j}" for j in range(12)]
ROWS = np.array([[1, 0], [0, 1], [1, 1]] * 4)
Q = pl.DataFrame({"item": ITEMS, "A": ROWS[:, 0], "B": ROWS[:, 1]})


def sitting(examinees=800, seed=1, overlap=1.0, top=1):
    """Scores up to `top` on two skills, whose correlation rises with `overlap`, in two groups."""
    rng = np.random.default_rng(seed)
    skills = overlap * rng.normal(size=(examinees, 1)) + rng.normal(size=(examinees, 2)) > 0
    scores = rng.binomial(top, 0.15 + 0.7 * (skills @ ROWS.T / ROWS.sum(axis=1)))
    row = pl.int_range(examinees)
    return pl.DataFrame(scores, ITEMS, orient="row").with_columns(
        id=pl.format("p{}", row), g=pl.format("g{}", row % 2), w=rng.uniform(0.5, 2, examinees)
    )


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.elements, self._parts = path.read_text(encoding="utf-8"), [], {None: []}
        self._section = None
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag == "section":
            self._section = dict(attrs)["id"]
            self._parts[self._section] = []
        self._parts[self._section].append(" " * (tag in ("td", "th", "text")))

    def handle_data(self, data):
        if self.cdata_elem is None:
            self._parts[self._section].append(data)

    @property
    def sections(self):
        return list(self._parts)[1:]

    @property
    def tags(self):
        return {tag for tag, _ in self.elements}

    def text(self, *sections):
        """What a reader sees in some sections, or on the whole page."""
        return " ".join(
            "".join(part for name in sections or self._parts for part in self._parts[name]).split()
        )
