"""Takes a running stack over from Formance's operator, as of its release v3.9.2."""
