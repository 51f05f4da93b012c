"""Turns plain Kubernetes objects, NACK's objects and a live NATS server into config."""
