"""Aging: whether a build grows with use, where two good builds do not."""
