"""What every attacher does: ask for sidecars, serve them, read logs, and write to Redis."""
