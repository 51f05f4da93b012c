"""Writes the config that matches what already runs. Start reading at `convert.py`.

`inputs.py` finds the objects. Those of Formance's operator go to `formance/`, and NACK's and a live server to
`nats.py`. The others lose their defaults and secrets, and `stack.py` makes a stack of each namespace. All of them write
their notes, secrets and config through `output.py`.
"""
