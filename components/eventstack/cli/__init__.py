"""The `eventstack` command. main.py lists its subcommands, each of which is a module here.

Most work offline: project.py reads the config files as Pulumi would, offline.py plans them, and the subcommand prints
something from that plan.
"""
