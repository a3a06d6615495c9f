"""A small shop, written as Django applications usually are."""
