"""What every layer needs: errors, the engine, records and wording."""
