"""The dynamic providers' pinned names.

Users' state holds this module's path and these class names, and every `refresh` and `destroy` loads them.
Never rename or remove one. The code that each stands for can move freely.
"""

from eventstack.engine.provider import Provider


class GuardProvider(Provider):
    handler = "eventstack.engine.guard:GuardHandler"


class NamespaceProvider(Provider):
    handler = "eventstack.stack.kinds.namespace.handler:NamespaceHandler"


class GeneratedProvider(Provider):
    handler = "eventstack.stack.kinds.generated.handler:GeneratedHandler"


class RunProvider(Provider):
    handler = "eventstack.stack.kinds.run.handler:RunHandler"


class ResumeProvider(Provider):
    handler = "eventstack.stack.kinds.resume.handler:ResumeHandler"


class StreamProvider(Provider):
    handler = "eventstack.broker.kinds.stream.handler:StreamHandler"


class ConsumerProvider(Provider):
    handler = "eventstack.broker.kinds.consumer.handler:ConsumerHandler"


class BrokerModeProvider(Provider):
    handler = "eventstack.broker.kinds.mode.handler:ModeHandler"


class ListenersProvider(Provider):
    handler = "eventstack.emqx.kinds.listeners.handler:ListenersHandler"


class PinProvider(Provider):
    handler = "eventstack.emqx.kinds.pin.handler:PinHandler"


class AdoptionProvider(Provider):
    handler = "eventstack.dapr.kinds.adoption.handler:AdoptionHandler"
