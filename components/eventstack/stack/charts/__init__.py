"""Helm charts of a stack. `render` runs Helm before planning, and `plan` puts what it made into the stack's plan."""
