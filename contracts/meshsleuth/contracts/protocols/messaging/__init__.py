"""Brokers, and the work that a delivered message starts at its consumer."""
