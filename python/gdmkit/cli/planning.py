"""The command that plans a form."""
