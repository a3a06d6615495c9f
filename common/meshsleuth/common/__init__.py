"""General helpers that know nothing of sidecars or diagnosis. Every component may import them."""
