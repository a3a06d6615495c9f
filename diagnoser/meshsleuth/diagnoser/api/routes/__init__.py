"""One module for each resource of the API. A handler parses, calls and returns."""
