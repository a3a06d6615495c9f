"""Build one transaction from its records: its tree of calls, its verdict, and where it failed."""
