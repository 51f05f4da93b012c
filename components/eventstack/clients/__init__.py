"""Clients of the servers and programs that Eventstack talks to. None imports Pulumi."""
