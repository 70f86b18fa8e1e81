"""Other projects' conventions."""
