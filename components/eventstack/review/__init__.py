"""`eventstack review` says what a change will do, as a pull-request comment.

The changes come from Pulumi's preview (preview.py) or from comparing two offline plans (git.py, compare.py).
explain.py has each kind of resource word its own, and the other modules format the result.
"""
