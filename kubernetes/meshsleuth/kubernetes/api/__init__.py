"""Talk to the API server, and read the objects that it gives."""
