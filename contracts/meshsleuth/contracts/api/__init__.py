"""The diagnoser's HTTP API as its clients see it: the client, and the models of its answers."""
