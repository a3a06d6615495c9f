"""Learn the field names and types of JSON responses, from a sample, and never their values."""
