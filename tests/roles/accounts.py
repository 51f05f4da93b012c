"""Service accounts that have one of the roles in examples/roles, and nothing else."""

from sandbox import REPOSITORY

ROLES = REPOSITORY / "examples" / "roles"


def account(cluster, role):
    """The cluster as that role sees it."""
    cluster.kubectl("apply", "--filename", str(ROLES / "accounts.yaml"), "--filename", str(ROLES / f"{role}.yaml"))
    return cluster.as_service_account(role, "eventstack")
