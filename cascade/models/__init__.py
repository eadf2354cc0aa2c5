"""Checkpoints, and the forward pass, written once over a few operations."""
