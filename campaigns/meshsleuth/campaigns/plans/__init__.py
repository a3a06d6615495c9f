"""Read a plan, check it, and turn it into the experiments to run."""
