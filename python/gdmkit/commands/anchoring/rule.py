"""The rule by which an anchored fit and `link` release anchors, and what they say of it."""

from collections.abc import Callable, Mapping

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, concern, look
from gdmkit.base.problems import listing
from gdmkit.base.tables import ANCHORS, DRIFT
from gdmkit.data.anchors import FEWEST_ANCHORS, shortfall
from gdmkit.design.description import Description
from gdmkit.options.commands import DiagnoseOptions
from gdmkit.options.declaration import declared
from gdmkit.options.linking import AnchorOptions
from gdmkit.results.wording import opening, series, spelled

ALPHA: float = declared(DiagnoseOptions)["alpha"].default
MIN_EFFECT: float = declared(DiagnoseOptions)["min_effect"].default
DRIFTED = "drifted"
KEPT = "kept"
UNTESTED = "untested"
NO_TESTS = pl.DataFrame(schema=DRIFT.schema)


class Purification:
    """A drifted anchor shifts the scale, and so makes the sound ones look drifted too. Hence only the worst
    is released at a time, and the rest are tested again (Candell and Drasgow, 1988). In the end one that
    passes beside the remaining anchors is taken back."""

    def __init__(
        self, description: Description, common: Mapping[str, str | None], options: AnchorOptions
    ) -> None:
        """`common` has each common item, with the reason why it is no anchor from the start."""
        self._description = description
        self._reasons = dict(common)
        self._options = options
        self._tests = NO_TESTS
        """Of each anchor, the last that it had."""
        self.drifted: list[str] = []
        """Those that were released, in that order."""

    @property
    def anchors(self) -> list[str]:
        return [item for item, reason in self._reasons.items() if reason is None]

    def run(self, test: Callable[[list[str]], pl.DataFrame]) -> None:
        """`test` links on some anchors, and gives their rows of drift.csv, or none if it cannot test them."""
        tests = self._keep(test(self.anchors))
        while tests["flagged"].any() and not self._options.keep_drifted:
            worst = _worst(tests.filter("flagged"))
            self.drifted.append(worst)
            self._reasons[worst] = DRIFTED
            self._refuse_what_is_left()
            tests = self._keep(test(self.anchors))
        # All but the last were judged on a scale that a drifted anchor had shifted.
        for item in self.drifted[:-1] if len(tests) else ():
            tests = test([name for name, reason in self._reasons.items() if reason is None or name == item])
            if len(tests) and not tests["flagged"].any():
                self.drifted.remove(item)
                self._reasons[item] = None
                self._keep(tests)
            elif len(of_item := tests.filter("flagged", item=item)):
                self._tests = pl.concat([self._tests.filter(pl.col("item") != item), of_item])

    def _keep(self, tests: pl.DataFrame) -> pl.DataFrame:
        self._tests = pl.concat([self._tests.filter(pl.col("item").is_in(self.drifted)), tests])
        return tests

    def _refuse_what_is_left(self) -> None:
        tested = self._tests["p"].count()
        if 2 * len(self.drifted) >= tested:
            raise InputError(
                f"Most anchors misfit: at least {len(self.drifted):,} of the {tested:,} that were tested "
                f"({listing(self.drifted)}), so nothing tells which hold the old scale. If different items "
                "share a name, list the common ones in `anchor_items`; otherwise check the key and the "
                "model. --keep-drifted links on them all."
            )
        if not self._options.anchor_items and (few := shortfall(self._description, set(self.anchors))):
            raise InputError(
                f"Without the drifted {listing(self.drifted)} the link would rest on {few}, and needs "
                f"{FEWEST_ANCHORS}. To link on so few, list them in `anchor_items`. --keep-drifted links on "
                "them all."
            )

    def table(self) -> pl.DataFrame:
        """anchors.csv."""
        common = pl.DataFrame(
            list(self._reasons.items()), {"item": pl.String, "reason": pl.String}, orient="row"
        )
        of_used = pl.when("flagged").then(pl.lit(KEPT)).when(pl.col("p").is_null()).then(pl.lit(UNTESTED))
        return (
            common.join(self._tests, "item", "left", maintain_order="left")
            .with_columns(pl.col("flagged").fill_null(False), used=pl.col("reason").is_null())
            .with_columns(pl.col("reason").fill_null(of_used))
            .select(*ANCHORS.columns)
        )


def _worst(flagged: pl.DataFrame) -> str:
    """Wilson and Hilferty's normal deviate orders chi-squares whose p-values are all 0 by rounding."""
    variance = 2 / (9 * pl.col("df"))
    deviate = ((pl.col("statistic") / pl.col("df")).cbrt() - 1 + variance) / variance.sqrt()
    return str(flagged.sort(deviate, descending=True, maintain_order=True)["item"][0])


def drift_findings(table: pl.DataFrame) -> list[Finding]:
    """From anchors.csv."""
    findings = []
    by_size = table.sort("effect_size", descending=True, nulls_last=True, maintain_order=True)
    if released := by_size.filter(reason=DRIFTED)["item"].to_list():
        verb = "has drifted and was" if len(released) == 1 else "have drifted and were"
        text = f"{opening(spelled(len(released), 'anchor'))} {verb} released: {series(released, 20)}."
        findings.append(look("anchors_released", f"{text} The link rests on the other anchors.", released))
    if kept := by_size.filter(reason=KEPT)["item"].to_list():
        text = (
            f"--keep-drifted kept {spelled(len(kept), 'anchor')} that the test of drift flags: "
            f"{series(kept, 20)}. The link may be biased, and its standard errors do not show that."
        )
        findings.append(concern("drifted_anchors_kept", text, kept))
    return findings
