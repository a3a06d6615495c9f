"""What is usual for each operation: learn it, store it, and test recent times against it."""
