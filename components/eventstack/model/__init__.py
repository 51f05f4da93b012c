"""What every other package builds on. Nothing here imports Pulumi or a client.

Start with plan.py, the list of resources in which every plan ends, then kind.py and handler.py.
"""
