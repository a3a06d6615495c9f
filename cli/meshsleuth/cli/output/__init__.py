"""Show results: text for a terminal, and plots."""
