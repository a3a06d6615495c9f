"""The kinds of fault, one to a file. `registry` lists them.

A kind declares its parameters, and chooses one of the `actions` for each call that it hits. The
API's model, the keys of a plan, the flags of `inject` and the dashboard's form all derive from it.
"""
