"""What a model holds of a latent regression. See docs/regression.md."""

from typing import Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from gdmkit.base import limits
from gdmkit.base.records import Record


class Covariate(Record):
    name: str
    levels: list[str] | None = Field(
        default=None,
        description="Of a factor, those with `min_unit` examinees or more. The first is the reference.",
    )
    missing: list[float] = Field(
        default=[], description="Of a column of numbers, the codes of `--missing` that stand for a blank."
    )


class RegressionTerm(Record):
    """One column of the regression's design."""

    covariate: str
    kind: Literal["number", "level", "other", "missing"] = Field(
        description="The covariate's value; or 1 for one level, for any level not in `levels`, or for none."
    )
    level: str | None = None
    centre: float = Field(description="The value at which `distributions` hold, and that a blank takes.")
    scale: float = Field(gt=0, description="The engine divides the centred values by this.")
    origin: float = Field(default=0, description="The value at which the constant holds.")
    withheld: bool = Field(
        default=False, description="It sets apart fewer than `min_unit` examinees, so its coefficients are 0."
    )
    coefficients: list[float] = Field(description="For each skill, in the covariate's own units.")

    @property
    def name(self) -> str:
        if self.kind == "number":
            return self.covariate
        return f"{self.covariate}={self.level if self.kind == 'level' else f'({self.kind})'}"


class RegressionDesign(Record):
    """The part of a regression that the covariates alone decide."""

    covariates: list[Covariate] = Field(min_length=1)
    terms: list[RegressionTerm] = Field(min_length=1, max_length=limits.TERMS)

    # These belong to the examinees of one run, and are in no model file.
    cross_products: SkipJsonSchema[bytes] = Field(default=b"", exclude=True, repr=False)
    """The mean of z zᵀ over the scaled terms z, as doubles."""
    rarest: SkipJsonSchema[float] = Field(default=0, exclude=True)
    """The fewest examinees whom a term sets apart, of those that are reported."""
    in_one_psu: SkipJsonSchema[tuple[str, ...]] = Field(default=(), exclude=True)
    """The terms that set apart examinees of one sampled cluster only, and so can have no error."""

    @property
    def columns(self) -> list[str]:
        """Those that some term needs."""
        return list(dict.fromkeys(term.covariate for term in self.terms))

    @property
    def origins(self) -> list[float]:
        """As the engine has them."""
        return [(term.origin - term.centre) / term.scale for term in self.terms]
