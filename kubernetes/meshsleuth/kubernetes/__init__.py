"""Put sidecars into the pods of a Kubernetes namespace."""
