"""StackComponent: a set of modules in one namespace.

spec/ is its config, and definition.py is what a module's author works with. plan/ turns both into a list of resources:
Kubernetes objects, and the kinds under kinds/, such as the step that runs a migration.
"""
