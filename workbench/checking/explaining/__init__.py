"""Saying what went wrong, and where."""
