"""Holds the commands that run `pulumi up` themselves, such as `eventstack repair`."""
