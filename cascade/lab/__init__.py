"""Measuring and checking cascades: `compare`, `tune` and `check`."""
