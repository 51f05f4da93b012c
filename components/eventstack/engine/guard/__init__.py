"""Refuses to lose data without consent, already in the preview.

Pulumi calls no provider for a removed resource in a preview, so one resource stays registered, lists what holds
data, and asks each kind's handler about what has left the list. It depends on everything, so `destroy` meets it first.
"""
