"""How sidecars and diagnosers use Redis: its keys, the connection, and its errors."""
