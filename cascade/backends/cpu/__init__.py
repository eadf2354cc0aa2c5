"""The Numba back end: a forward pass is recorded once as a list of steps, and runs in one native call."""
