"""Talk to the Docker engine, which builds our image: its client, and registry logins."""
