"""Which code a result was checked with, and whether that code has been edited since."""
