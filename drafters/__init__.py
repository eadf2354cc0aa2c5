"""The built-in drafter types. `cascade` finds them as it finds any plug-in, through entry points."""
