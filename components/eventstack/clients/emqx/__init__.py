"""The client of EMQX's HTTP API."""
