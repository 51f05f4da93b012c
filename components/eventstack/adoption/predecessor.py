from typing import Any


class Predecessor:
    pass


def predecessors_of(plan: Any) -> list[Any]:
    return []
