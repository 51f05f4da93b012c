"""A stack's namespace. Deleting one deletes all that is in it, so it is not left to the Kubernetes provider."""
