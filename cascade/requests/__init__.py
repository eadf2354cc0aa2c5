"""A request from end to end: its prompt, its options, its place in the batch, and its text."""
