"""The dynamic providers' pinned names.

Users' state holds this module's path and these class names, and every `refresh` and `destroy` loads them.
Never rename or remove one. kinds.py leads from each name to its code, which can move freely.
"""

from eventstack.engine.provider import Provider


class GuardProvider(Provider):
    pass


class NamespaceProvider(Provider):
    pass


class GeneratedProvider(Provider):
    pass


class RunProvider(Provider):
    pass


class ResumeProvider(Provider):
    pass


class StreamProvider(Provider):
    pass


class ConsumerProvider(Provider):
    pass


class BrokerModeProvider(Provider):
    pass


class ListenersProvider(Provider):
    pass


class PinProvider(Provider):
    pass


class AdoptionProvider(Provider):
    pass
