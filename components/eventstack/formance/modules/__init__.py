"""One definition for each Formance module."""
