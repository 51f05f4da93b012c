"""The kinds of resource that a stack needs beside its Kubernetes objects, one folder each."""
