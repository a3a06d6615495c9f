"""Ingest, analyses and the HTTP API."""
