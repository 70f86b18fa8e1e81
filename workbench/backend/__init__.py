"""What this machine can do, and every use of a private Triton or torch API."""
