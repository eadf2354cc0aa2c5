"""Implementations of the operations in `cascade.models.ops`."""
