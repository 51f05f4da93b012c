"""The Formance catalog, and the takeover of a stack from Formance's operator."""
