"""`model.generate`'s own interface: its arguments, its defaults and its tensors."""
