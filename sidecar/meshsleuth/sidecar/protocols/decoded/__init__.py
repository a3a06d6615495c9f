"""The layer that drives the decoders of `contracts/protocols/`, the byte relay included."""
