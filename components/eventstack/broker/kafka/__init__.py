"""Topics and consumer groups on Kafka.

spec.py, broker.py, plan.py and kind.py plan them. topic_handler.py and group_handler.py do the live work, and both go
by the owner marks of marks.py and the shared look-ups of live.py.
"""
