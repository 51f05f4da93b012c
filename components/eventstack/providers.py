"""The dynamic providers, one for each kind in kinds.py: `StreamProvider` for `Stream`, and so on.

Users' state holds this module's path and these class names, and every `refresh` and `destroy` loads them. So this
module never moves, and a kind is never renamed or removed. Its code can move freely.
"""

from eventstack.engine.provider import provider_class
from eventstack.kinds import DYNAMIC_KINDS

globals().update({f"{name}Provider": provider_class(name) for name in DYNAMIC_KINDS})
