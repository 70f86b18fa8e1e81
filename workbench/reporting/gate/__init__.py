"""The regression gate, which compares two sets of logs."""
