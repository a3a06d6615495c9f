"""Reduce transactions to counts and histograms that add up across seconds and partitions."""
