"""The sockets: accept connections, and pass their bytes through the layers of `protocols/`."""
