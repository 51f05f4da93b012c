"""StackComponent: a set of modules in one namespace."""
