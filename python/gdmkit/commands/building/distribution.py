"""A published distribution of profiles: their probabilities, or the parameters of a structure."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import announce, look
from gdmkit.base.problems import listing, quoted
from gdmkit.base.records import validated
from gdmkit.base.words import fold, number, whole
from gdmkit.design.description import ALL, Description, Distribution, Group, Structure
from gdmkit.design.lattice import Lattice
from gdmkit.design.structures import build_family
from gdmkit.io.sources import Source
from gdmkit.io.tables import Sheet, read_sheet
from gdmkit.measures import tetrachoric

_STRUCTURES: dict[str, Structure] = {
    "product_": "loglinear",
    "main_": "independent",
    "slope_": "higher-order",
    "mean_": "normal",
    "sd_": "normal",
    "correlation_": "normal",
}
_LISTED = 2**12
"""The most profiles whose equal probabilities are listed one by one."""
_ROUNDING = 0.02


@dataclass(frozen=True)
class PublishedDistribution:
    sheet: Sheet | None

    @property
    def structure(self) -> Structure | None:
        if self.sheet is None:
            return None
        names = [fold(name) for name in self.sheet.column("parameter") or ()]
        kinds = (kind for start, kind in _STRUCTURES.items() if any(n.startswith(start) for n in names))
        return next(kinds, "saturated")

    def groups(self, bare: Description) -> tuple[Structure, list[Group]]:
        """The structure and the groups of a description that has neither yet."""
        lattice = Lattice(bare)
        sheet = self.sheet
        usual: Structure = "saturated" if lattice.size <= _LISTED else "loglinear"
        structure = self.structure or ("normal" if bare.continuous else usual)
        family = build_family(bare.model_copy(update={"structure": structure}), lattice)
        # Traits are standard normal and unrelated unless the table says otherwise.
        starts = zip(family.names, family.start.tolist(), strict=False)
        neutral = {name: 0.0 if name.startswith("correlation_") else value for name, value in starts}
        if sheet is None:
            if bare.classes > 1:
                raise InputError("A model with latent classes needs their proportions. Add --profiles.")
            equal = [] if neutral else family.start.tolist()
            classes = [Distribution(proportion=1, parameters=neutral, probabilities=equal)]
            return structure, [Group(name=ALL, share=1, classes=classes)]
        if sheet.table.find("parameter") is None:
            return structure, _from_probabilities(sheet, bare, lattice)
        if bare.skills and not neutral:
            raise InputError(f"{sheet.table.origin} holds no structure's parameters. Give profiles.csv.")
        return structure, _from_parameters(sheet, bare, neutral, structure)


def read_distribution(source: Source | None) -> PublishedDistribution:
    names = ["profile", "probability", "parameter", "estimate"]
    if source is None:
        return PublishedDistribution(None)
    sheet = read_sheet(source, "the profile distribution", names)
    if (parameters := sheet.column("parameter")) is not None:
        # These follow from the distribution, and do not define it.
        kept = [not fold(name).startswith(tetrachoric.PREFIX) for name in parameters]
        columns = [list(compress(column, kept)) for column in sheet.columns]
        sheet = Sheet(sheet.table, list(compress(sheet.rows, kept)), columns)
    return PublishedDistribution(sheet)


def _numbers(sheet: Sheet, cells: list[str], lowest: float) -> list[float]:
    values = []
    for row, cell in zip(sheet.rows, cells, strict=True):
        if (value := number(cell)) is None or not lowest <= value <= 1e6:
            kind = "number" if lowest else "probability"
            raise InputError(f"{sheet.table.where(row)}: {quoted(cell)} is no {kind}.")
        values.append(value)
    return values


def _places(sheet: Sheet, cells: Sequence[str], first: int, count: int, what: str) -> list[int]:
    """Levels or classes, from 0."""
    places = {}
    for cell in dict.fromkeys(cells):
        if (value := whole(cell)) is None or not first <= value < first + count:
            raise InputError(
                f"{sheet.table.where(sheet.rows[cells.index(cell)])}: {quoted(cell)} is no {what}. "
                f"They are numbered from {first} to {first + count - 1}."
            )
        places[cell] = value - first
    return [places[cell] for cell in cells]


def _groups_and_classes(sheet: Sheet, bare: Description) -> tuple[list[str], list[int]]:
    blank = [""] * len(sheet.rows)
    classes = sheet.column("class") or (None if bare.skills else sheet.column("profile"))
    if classes is None and bare.classes > 1:
        raise InputError(f"{sheet.table.origin} needs a column `class`, as the item parameters have.")
    latent = _places(sheet, [cell or "1" for cell in classes or blank], 1, bare.classes, "class")
    return [cell or ALL for cell in sheet.column("group") or blank], latent


def _levels(sheet: Sheet, lattice: Lattice) -> Sequence[Sequence[str]]:
    """For each skill, each row's level."""
    if not lattice.names or sheet.table.find("profile") is None:
        return sheet.require(lattice.names, "profile,probability, or one for each skill and probability")
    rows = [
        cell.split() if " " in cell or len(lattice.names) == 1 else list(cell)
        for cell in sheet.column("profile") or ()
    ]
    for row, levels in zip(sheet.rows, rows, strict=True):
        if len(levels) != len(lattice.names):
            raise InputError(
                f"{sheet.table.where(row)}: a profile needs a level for each of {listing(lattice.names)}, "
                "with spaces between."
            )
    return list(zip(*rows, strict=True))


def _from_probabilities(sheet: Sheet, bare: Description, lattice: Lattice) -> list[Group]:
    (cells,) = sheet.require(["probability"], "profile,probability or parameter,estimate")
    labels, latent = _groups_and_classes(sheet, bare)
    names = {name: row for row, name in enumerate(dict.fromkeys(labels))}
    levels = [
        _places(sheet, column, 0, size, f"level of {skill!r}")
        for column, size, skill in zip(_levels(sheet, lattice), lattice.shape, lattice.names, strict=True)
    ]
    shape = (len(names), bare.classes, *lattice.shape)
    if np.prod(shape, dtype=float) > 2**24:
        raise InputError(
            f"{sheet.table.origin} has too many groups for so many profiles. Give structure.csv."
        )
    places = np.ravel_multi_index(([names[label] for label in labels], latent, *levels), shape)
    if len(again := np.setdiff1d(np.arange(len(places)), np.unique(places, return_index=True)[1])):
        raise InputError(f"{sheet.table.where(sheet.rows[again[0]])}: the profile is given twice. Keep one.")
    tables = np.zeros((len(names), bare.classes, lattice.size))
    tables.flat[places] = _numbers(sheet, cells, 0)
    if tables[..., ~lattice.admissible].any():
        raise InputError(f"{sheet.table.origin} gives probability to profiles that --hierarchy rules out.")
    by_name = {name: _normalised(sheet, name, table) for name, table in zip(names, tables, strict=True)}
    overall = by_name.pop(ALL, None) if len(by_name) > 1 else None
    shares = _shares(np.array([table.ravel() for table in by_name.values()]), overall)
    groups = []
    for (name, table), share in zip(by_name.items(), shares.tolist(), strict=True):
        within = [row if row.any() else lattice.admissible * 1.0 for row in table]
        classes = [
            Distribution(proportion=min(total, 1), probabilities=(row / row.sum()).tolist())
            for total, row in zip(table.sum(axis=1).tolist(), within, strict=True)
        ]
        groups.append(Group(name=name, share=share, classes=classes))
    return groups


def _normalised(sheet: Sheet, group: str, probabilities: Floats) -> Floats:
    """Probabilities or percentages, as rounded for print."""
    total = probabilities.sum()
    if min(abs(total - 1), abs(total / 100 - 1)) > _ROUNDING or not (probabilities >= 0).all():
        raise InputError(
            f"{sheet.table.origin}: the probabilities of group {quoted(group)} sum to {total:.4g}, not 1. "
            "List every profile or class that can occur."
        )
    return probabilities / float(total)


def _shares(tables: Floats, overall: Floats | None) -> Floats:
    """Shares whose mixture of the groups is the distribution of everybody; without that, equal ones."""
    shares = np.full(len(tables), 1 / len(tables))
    if overall is None:
        return shares
    # Projections in turn on the shares that fit and on those that are not negative.
    left, sizes, right = np.linalg.svd(tables, full_matrices=False)
    kept = sizes > 1e-9 * sizes[0]
    basis, target = left[:, kept], right[kept] @ overall.ravel() / sizes[kept]
    for _ in range(10_000):
        fitting = shares + basis @ (target - shares @ basis)
        shares = np.maximum(fitting, 0)
        if fitting.min() > -1e-12:
            break
    shares = shares / shares.sum() if shares.any() else np.full(len(tables), 1 / len(tables))
    if np.abs(shares @ tables - overall.ravel()).max() > _ROUNDING / 4:
        text = f"The distribution of {ALL!r} is no mixture of the groups'. An unknown group takes a mixture "
        announce([look("no_mixture", text + "near it.")])
    return shares


def _from_parameters(
    sheet: Sheet, bare: Description, neutral: dict[str, float], structure: Structure
) -> list[Group]:
    names, cells = sheet.require(["parameter", "estimate"], "parameter,estimate")
    labels, classes = _groups_and_classes(sheet, bare)
    spelling = {fold(name): name for name in (*neutral, "proportion")}
    given: dict[str, list[dict[str, float]]] = {label: [{} for _ in range(bare.classes)] for label in labels}
    for row, label, latent, name, value in zip(
        sheet.rows, labels, classes, names, _numbers(sheet, cells, -1e6), strict=True
    ):
        if fold(name) not in spelling or spelling[fold(name)] in given[label][latent]:
            raise InputError(
                f"{sheet.table.where(row)}: {quoted(name)} is given twice or is no parameter of the "
                f"{structure} structure, which has {listing(neutral, 16)}."
            )
        given[label][latent][spelling[fold(name)]] = value
    groups = []
    for label, parts in given.items():
        proportions = np.array([part.pop("proportion", float(bare.classes == 1)) for part in parts])
        distributions = [
            {
                "proportion": proportion,
                "parameters": (neutral if structure == "normal" else {}) | part,
                "probabilities": [] if neutral else [1],
            }
            for proportion, part in zip(_normalised(sheet, label, proportions).tolist(), parts, strict=True)
        ]
        groups.append(validated(Group, {"name": label, "share": 1 / len(given), "classes": distributions}))
    return groups
