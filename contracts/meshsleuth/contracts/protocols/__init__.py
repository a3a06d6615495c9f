"""The protocols that meshsleuth knows. `registry` lists them.

A protocol's class says how its operations are spelled and what faults can do to its calls. Except
for HTTP and gRPC, which have layers of their own in the sidecar, it is also the decoder.
"""
