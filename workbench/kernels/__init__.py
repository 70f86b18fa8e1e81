"""Per-element Triton math, one file per operator, over the one engine in `elementwise`."""
