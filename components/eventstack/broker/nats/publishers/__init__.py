"""The record of the subjects that a stack publishes."""
