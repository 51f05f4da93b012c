"""A key-value bucket or an object store."""
