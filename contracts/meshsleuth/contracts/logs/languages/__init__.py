"""How each language prints an exception: one file for each, and their list in `registry.py`."""
