"""Defines the config of a stack."""
