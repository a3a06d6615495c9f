"""Read and write users' files: text, YAML and CSV."""
