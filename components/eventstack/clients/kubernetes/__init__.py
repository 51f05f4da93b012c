"""Kubernetes without Pulumi: its rules for names, manifests as plain dicts, ownership, and a client with a tunnel."""
