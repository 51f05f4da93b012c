"""The `eventstack` command."""
