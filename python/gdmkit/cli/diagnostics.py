"""The command that diagnoses a model."""
