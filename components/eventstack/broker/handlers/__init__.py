"""The dynamic providers of streams, consumers and the mode."""
