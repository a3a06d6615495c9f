"""Write out a ranking: its status, and each entry with its evidence, replicas and events."""
