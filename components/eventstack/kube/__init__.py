"""Kubernetes: names, manifests, live reads and the tunnel."""
