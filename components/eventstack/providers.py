"""The dynamic providers, one for each kind in kinds.py: `StreamProvider` for `Stream`, and so on.

Users' state holds this module's path and these class names, and every `refresh` and `destroy` loads them. So this
module never moves, and a kind is never renamed or removed. Its code can move freely.
"""

from eventstack.engine.provider import Provider
from eventstack.kinds import DYNAMIC_KINDS

globals().update(
    {f"{name}Provider": type(f"{name}Provider", (Provider,), {"__module__": __name__}) for name in DYNAMIC_KINDS}
)
