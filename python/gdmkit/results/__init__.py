"""What a run returns: its tables, its summary, and how they are shown and written."""
