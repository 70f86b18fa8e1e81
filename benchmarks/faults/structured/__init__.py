"""Faults in kernels that take offsets, lengths, block tables, slots or expert ids, or whose sizes are tied.

Each is written from the description in a public report, which the table of faults credits.
"""
