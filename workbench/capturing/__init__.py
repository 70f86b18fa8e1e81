"""Recording the calls that a real run makes, as cases for a study."""
