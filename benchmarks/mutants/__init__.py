"""Faults that nobody chose: each mutant is a correct kernel with one small change.

kernels/ holds the correct kernels, changes.py says which changes there are, and mutating.py makes them.
A mutant that `wb.check` passes is a survivor. equivalent.py lists those that no valid input can expose.
"""
