"""The data plane: a proxy beside each service that names, judges and records its calls."""

from meshsleuth.sidecar.lean_imports import import_leanly

import_leanly()
