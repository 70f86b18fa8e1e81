"""Tables, plots and the exported report, from logs alone. Nothing here imports torch or Triton."""
