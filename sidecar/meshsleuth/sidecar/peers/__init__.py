"""Name the other end of a connection: a service of the stack, or an external host."""
