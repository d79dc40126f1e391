"""Examinees in the engine, in this process or on a cluster."""
