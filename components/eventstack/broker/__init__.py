"""JetStream streams and consumers, alone or as the broker of a stack."""
