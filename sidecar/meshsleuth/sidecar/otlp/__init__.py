"""Read the service's own OpenTelemetry exports as they pass through the proxy."""
