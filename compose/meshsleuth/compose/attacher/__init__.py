"""What runs in the attacher's container, with the engine's socket and the host's processes."""
