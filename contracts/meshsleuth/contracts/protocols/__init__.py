"""The protocols that meshsleuth knows, one to a file. `registry` lists them.

A protocol's file says how its operations are spelled and what faults can do to its calls. Except
for HTTP and gRPC, which have layers of their own in the sidecar, it also holds the decoder.
"""
