"""Follow the containers' logs, and send on what is read from them."""
