"""The Calls that are derived from an example, and the search among them for a fault."""
