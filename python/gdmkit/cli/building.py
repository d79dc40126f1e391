"""The command that makes a model from published parameters."""
