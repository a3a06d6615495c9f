"""Which sidecars and containers exist: heartbeats, and the directory of a compose project."""
