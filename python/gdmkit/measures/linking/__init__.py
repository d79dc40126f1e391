"""The linear link between two separate calibrations of one trait: θ_base = slope · θ + intercept."""
