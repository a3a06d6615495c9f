"""The interface to where a stack runs, and what compose and Kubernetes both need."""
