"""The presets. They ship in the wheel as `cascade.presets`."""
