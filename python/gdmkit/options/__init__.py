"""The options of the commands, and what they say of a model."""
