"""A sidecar's links to the rest of meshsleuth: Redis, and the attacher."""
