"""Reads a running environment for `eventstack status`, `dead-letters` and `replay`, without Pulumi's lock."""
