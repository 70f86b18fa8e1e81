"""What the reference says that a Call must produce."""
