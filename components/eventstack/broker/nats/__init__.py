"""The kinds of resource that stand for something on a NATS server, one folder each."""
