"""Tie each call to the request that caused it: by a trace header, or else by a guess."""
