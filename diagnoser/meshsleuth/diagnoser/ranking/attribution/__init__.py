"""Rules that trace a failure from the call at which it showed to the call that caused it."""
