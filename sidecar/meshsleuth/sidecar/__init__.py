"""The data plane: a proxy beside each service that names, judges and records its calls."""
