"""Fits side by side, two forms of a test, and cross-validation. See docs/comparing.md."""

from gdmkit.commands.comparison.folds import CrossValidation, cross_validate
from gdmkit.commands.comparison.result import Comparison
from gdmkit.commands.comparison.side_by_side import compare

__all__ = ["Comparison", "CrossValidation", "compare", "cross_validate"]
