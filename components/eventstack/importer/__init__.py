"""Writes the config that matches what already runs. Start reading at `convert.py`.

`inputs.py` finds the objects. Those of Formance's operator go to `formance/`, a broker's to `nats.py` and `kafka.py`,
and the releases that stay charts to `charts.py`. The others lose their defaults and secrets, and `stack.py` makes a
stack of each namespace. All of them report through `output.py`, and `files.py` writes the result to disk.
"""
