"""What a small check can tell about production: the sizes at which a kernel breaks, and its recompiles."""
