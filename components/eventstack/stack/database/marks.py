"""Recognises what earlier runs stored of a database's Jobs."""

ALONE = " for itself alone"
"""Ends what the Job runs once for, so that a stack that becomes ephemeral has its databases looked at again."""

_UNOWNED = "Made by Eventstack for the stack "  # as releases up to 0.1.1 began it


def goes_by_name_alone(drop_job: object) -> bool:
    """Whether an earlier release stored this Job, which would take another environment's database for ours."""
    return _UNOWNED in repr(drop_job)
