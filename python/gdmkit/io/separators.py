"""What stands between the cells of a text file."""

import csv
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from gdmkit.base.words import number

SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar"}
SPACE = " "
_QUOTED = re.compile(r'"[^"]*"')
_MARK = re.compile(r"[\t;,|]")


def separator_of(line: str, numbers: bool = False) -> str:
    """The separator of a header, or of a row of `numbers`, which may have decimal commas."""
    line = _QUOTED.sub("x", line)
    if len(present := [mark for mark in SEPARATORS if mark in line]) < 2:
        return present[0] if present else ","
    sniffer = csv.Sniffer()
    # The bar comes last because it also joins an item to its rater.
    sniffer.preferred = [*("\t;," if numbers else sorted("\t;,", key=line.count, reverse=True)), "|"]
    try:
        return sniffer.sniff(re.sub("['\"]", "", line[:2000]), "".join(SEPARATORS)).delimiter
    except csv.Error:
        return ","


def is_spaced(lines: Sequence[str]) -> bool:
    """Whether runs of spaces stand between the cells. The rows tell, since a title has spaces too."""
    filled = [_QUOTED.sub("x", line[:2000]).strip() for line in lines if line.strip()]
    rows = filled[len(filled) // 2 :]
    if not any(map(_MARK.search, filled)):
        return 2 * sum(SPACE in row for row in rows) > len(rows)
    return 2 * sum(map(_is_spaced_row, rows)) > len(rows)


def _is_spaced_row(line: str) -> bool:
    gaps = len(re.findall(r"[^\s;,|] +(?=[^\s;,|])", line))
    cells = line.split()
    scores = sum(len(cell) <= 2 or number(cell) is not None for cell in cells)
    return gaps > len(_MARK.findall(line)) and 2 * scores >= len(cells)


def squeezed(lines: bytes) -> bytes:
    """Whole lines with one space for each run of spaces and tabs, and none at their ends."""
    text = np.frombuffer(lines.replace(b"\t", b" "), np.uint8)
    space = text == ord(SPACE)
    if b'"' in lines:
        space &= ~np.logical_xor.accumulate(text == ord('"'))
    kept = np.ones(len(text), dtype=bool)
    kept[:-1] = ~(space[:-1] & (space[1:] | (text[1:] == ord("\n"))))
    # polars filters several times as fast as numpy, where what is kept changes at every other byte.
    text = pl.Series(text).filter(pl.Series(kept)).to_numpy()
    starts = np.r_[0, np.flatnonzero(text[:-1] == ord("\n")) + 1]
    return np.delete(text, starts[text[starts] == ord(SPACE)]).tobytes()
