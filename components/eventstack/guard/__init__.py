"""Refuses to lose data without consent, already in the preview. docs/architecture.md explains how.

inventory.py is the stored list of what holds data, decision.py is the pure rule, checks.py asks the live world and
acts on the decision, and resources.py has the two Pulumi resources that call it.
"""
