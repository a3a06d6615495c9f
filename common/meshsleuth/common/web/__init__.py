"""What our HTTP servers share: typed routes, error responses, OpenAPI and authentication."""
