"""The rules that turn a stack's config into a list of resources. Start with stack.py, which calls the others."""
