"""A JetStream stream."""
