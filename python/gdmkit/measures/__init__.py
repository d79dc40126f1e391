"""Figures that follow from a model and its examinees: classifications, indices and errors."""
