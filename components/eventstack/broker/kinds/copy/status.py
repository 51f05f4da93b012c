"""Its status is a stream's."""

from eventstack.broker.kinds.stream.status import read

__all__ = ["read"]
