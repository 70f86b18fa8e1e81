"""The log format: writing it, and reading it back. Nothing here imports torch or Triton."""
