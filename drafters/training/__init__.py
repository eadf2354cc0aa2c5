"""Fits a drafter to a target. `drafters.training.trainer.train` is the way in."""
