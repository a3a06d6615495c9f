"""The containers that we add to a project: Redis, diagnosers, the launcher and the attacher."""
