"""The command for survey errors and plausible values."""
