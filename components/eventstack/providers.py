"""The dynamic providers' pinned names.

Users' state holds this module's path and these class names, and every `refresh` and `destroy` loads them.
Never rename or remove one. The code that each stands for can move freely.
"""

from eventstack.engine.provider import Provider


class GuardProvider(Provider):
    handler = "eventstack.engine.guard:GuardHandler"


class NamespaceProvider(Provider):
    handler = "eventstack.stack.handlers.namespace:NamespaceHandler"


class GeneratedProvider(Provider):
    handler = "eventstack.stack.handlers.generated:GeneratedHandler"


class RunProvider(Provider):
    handler = "eventstack.stack.handlers.run:RunHandler"


class ResumeProvider(Provider):
    handler = "eventstack.stack.handlers.resume:ResumeHandler"


class StreamProvider(Provider):
    handler = "eventstack.broker.handlers.stream:StreamHandler"


class ConsumerProvider(Provider):
    handler = "eventstack.broker.handlers.consumer:ConsumerHandler"


class BrokerModeProvider(Provider):
    handler = "eventstack.broker.handlers.mode:ModeHandler"


class ListenersProvider(Provider):
    handler = "eventstack.emqx.handler:ListenersHandler"


class PinProvider(Provider):
    handler = "eventstack.emqx.handler:PinHandler"


class AdoptionProvider(Provider):
    handler = "eventstack.dapr.adoption:AdoptionHandler"
