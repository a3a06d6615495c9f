"""Put sidecars into a compose stack, and take them out."""
