"""A stream to all but its handler."""

from eventstack.broker.nats.stream.kind import StreamKind

ON_A_WORK_QUEUE = (
    "NATS cannot keep the dead letters of a work queue: it deletes a terminated message, and a mirror would take "
    "messages off the queue"
)


class DeadLetterCopyKind(StreamKind):
    @property
    def noun(self) -> str:
        return "stream"


KIND = DeadLetterCopyKind("DeadLetterCopy")
