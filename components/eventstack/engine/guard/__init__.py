"""Refuses to lose data without consent, already in the preview. docs/losses.md has the rules.

Pulumi calls no provider for a removed resource in a preview, so resources that stay registered list what holds data.
The Inventory comes before everything, so a run that fails halfway has made nothing that is not on its list. The Guard
comes after everything, so `destroy` meets it first. Both ask each kind's handler what the live world would lose.
"""
