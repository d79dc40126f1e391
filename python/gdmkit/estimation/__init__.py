"""The search for the maximum, and whether the data can identify it."""
