"""Rules of Kubernetes that need no cluster: names, manifests, owner marks and managed fields."""
