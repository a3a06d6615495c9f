"""Follow a consumer's works, and find the one that makes a call."""
