"""Its status is a stream's."""

from eventstack.broker.nats.stream.status import read

__all__ = ["read"]
