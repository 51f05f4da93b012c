"""Event-driven service stacks on Kubernetes, as Pulumi components.

The exports are listed in __init__.pyi. They are lazy, because the provider process and the offline commands import
this package too.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
