"""A step that stops pods, or runs a Job once for each version, such as a migration."""
