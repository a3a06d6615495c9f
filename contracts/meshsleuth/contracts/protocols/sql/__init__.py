"""PostgreSQL and MySQL, and the statements that they share."""
