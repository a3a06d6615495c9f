"""The MCP server, which gives a coding agent the answers that the other commands give people."""
