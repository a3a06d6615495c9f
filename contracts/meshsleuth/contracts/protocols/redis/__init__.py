"""Redis and Valkey, in RESP2 and RESP3."""
