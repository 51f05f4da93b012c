"""Decides what a run would lose, and whether the user has consented to that."""
