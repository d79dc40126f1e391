"""The command that vets input."""
