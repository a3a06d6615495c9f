"""Stop a sidecar without failing a request or losing a byte."""
