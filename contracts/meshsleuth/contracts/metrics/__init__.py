"""A service's metrics: their names, latency histograms, and measurements of its resources."""
