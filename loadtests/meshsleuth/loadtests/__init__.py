"""Run Locust, and turn its failures into verdicts."""
