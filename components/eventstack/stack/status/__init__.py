"""The status of the Kubernetes objects that run a stack's modules."""
