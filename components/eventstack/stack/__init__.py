"""Plans a stack: a set of modules in one namespace.

spec/ is the config, and definition.py is what a module's author works with. plan.py turns both into a list of
resources, and is the place to start reading.
"""
