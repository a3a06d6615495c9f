"""Turn finished calls and exceptions into records, and queue them for Redis."""
