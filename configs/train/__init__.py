"""Recipes for `cascade train`."""
