"""Timing any callable on a GPU. Nothing here knows a built-in operator."""
