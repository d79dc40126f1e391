"""The largest input that gdmkit takes."""

ITEMS = 20_000
CATEGORIES = 64
GROUPS = 2_000
EXAMINEES = 100_000_000
FREQUENCY_TOTAL = 10**9
LINE_LENGTH = 10_000_000
LEVELS = 500
"""Of a covariate that is a factor."""
TERMS = 2_000
"""Of a latent regression."""
