"""The `eventstack` command. This package parses arguments and prints; the packages below it do the work."""
