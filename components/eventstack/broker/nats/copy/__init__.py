"""The mirror that keeps the bodies of dead letters."""
