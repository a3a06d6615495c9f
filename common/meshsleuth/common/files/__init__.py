"""Read and write users' files: text, YAML, CSV and Dockerfiles."""
