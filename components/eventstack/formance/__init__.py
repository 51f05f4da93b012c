"""The Formance catalog, and the reader of its operator's objects."""
