"""Measure a service: readers take its measurements, and the sampler sends a sample each second."""
