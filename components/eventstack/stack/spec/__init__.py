"""The config of a stack."""
