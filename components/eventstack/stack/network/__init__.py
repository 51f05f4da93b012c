"""Plans how traffic reaches the pods of a stack."""
