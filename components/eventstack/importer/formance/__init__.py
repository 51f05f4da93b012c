"""Turns the objects of a Formance operator into config."""
