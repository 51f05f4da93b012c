"""Pauses the operator for one stack, before any of its objects is taken."""
