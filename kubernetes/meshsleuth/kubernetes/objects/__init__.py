"""The objects that we add to a cluster: the one source of `attach` and of the Helm chart."""
