"""Resolves the modules of a stack from their config and their definitions."""
