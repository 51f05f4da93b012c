"""JetStream streams and consumers, alone or as the broker of a stack.

The specs say what can be set. plan.py and stack_plan.py turn them into entries of the kinds under kinds/, whose
handlers reach the server through client/.
"""
