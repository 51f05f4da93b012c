"""A stack's broker mode, which decides the names of its topics and is chosen once."""
