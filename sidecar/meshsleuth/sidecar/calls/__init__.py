"""A call in flight, and what a sidecar has learned of how such calls usually go."""
