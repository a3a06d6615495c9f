"""Run a plan's experiments, and judge each run."""
