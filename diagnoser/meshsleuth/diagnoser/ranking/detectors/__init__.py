"""The detectors, one to a file. `registry` lists them.

A detector is a pure function `detect(evidence) -> list[Finding]`. It says who is suspect and why,
and leaves scores and order to `scoring`. No detector may read `Call.faults`, which names the faults
that were injected.
"""
