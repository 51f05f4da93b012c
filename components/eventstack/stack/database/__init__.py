"""Connects modules to PostgreSQL, and holds the SQL that manages their databases."""
