"""Causal impact: what a metric did, against what it would have done."""
