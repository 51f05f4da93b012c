"""A throwaway Kubernetes cluster, NATS server and Pulumi backend on this machine. See docs/sandbox.md."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent


class SandboxError(Exception):
    """A failure whose message is all that the user needs."""
