"""The kinds of resource that Dapr Services need beside themselves, one folder each."""
