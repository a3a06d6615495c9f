"""Undo every fault, even after a crash: the journal, and the recovery that reads it."""
