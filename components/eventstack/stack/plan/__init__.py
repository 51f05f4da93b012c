"""The rules that turn a stack's config into objects and ordered steps."""
