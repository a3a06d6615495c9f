"""What the diagnoser keeps in Redis, and how it reads a window of time back."""
