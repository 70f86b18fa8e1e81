"""Operators, cases and studies: checking and timing put together."""
