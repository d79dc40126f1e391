"""The commands that compare fits and models."""
