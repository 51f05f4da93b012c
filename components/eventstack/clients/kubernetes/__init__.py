"""A client for the Kubernetes API server, with a tunnel to Services."""
