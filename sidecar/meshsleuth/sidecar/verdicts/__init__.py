"""Decide whether a call passed or failed: by its status, by users' checks, and by its wait."""
