"""Choose the calls that the active faults hit. `contracts/faults/` defines the kinds of fault."""
