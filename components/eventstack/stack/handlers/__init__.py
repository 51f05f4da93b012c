"""The dynamic providers of a stack."""
