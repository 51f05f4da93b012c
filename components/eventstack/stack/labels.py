"""The label keys of a stack's objects. The providers use them too, so this imports nothing."""

NAME = "app.kubernetes.io/name"
STACK = "eventstack.dev/stack"
MODULE = "eventstack.dev/module"
LAYOUT = "eventstack.dev/layout"
STEP = "eventstack.dev/step"
