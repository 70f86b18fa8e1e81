"""Comparing an Outcome with what was expected."""
