"""A durable consumer of a stream."""
