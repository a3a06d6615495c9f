"""From record streams to counters and evidence, exactly once."""
