"""Talk to the Docker engine: its client, its kind of host, registry logins, and our image."""
