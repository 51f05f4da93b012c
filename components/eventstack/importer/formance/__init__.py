"""Turns the objects of Formance's operator into config. Start reading at `stack.py`."""
