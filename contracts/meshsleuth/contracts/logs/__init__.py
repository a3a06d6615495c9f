"""Read what services write to their logs."""
