"""Know which sidecars are alive, and give them orders: faults, and inquiries to Java agents."""
