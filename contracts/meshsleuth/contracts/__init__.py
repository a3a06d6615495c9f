"""What crosses a process boundary: records, fault rules, configuration and Redis keys."""
