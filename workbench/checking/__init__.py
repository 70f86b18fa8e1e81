"""Deciding whether any callable is right. Nothing here knows a built-in operator."""
