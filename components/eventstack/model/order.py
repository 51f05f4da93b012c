"""Orders things that depend on each other."""

from collections.abc import Iterator, Mapping, Sequence

from eventstack.model.problems import Findings, choose_from


def depth_first(graph: Mapping[str, Sequence[str]]) -> tuple[list[str], list[list[str]]]:
    """Returns the names, each after its dependencies and otherwise in the mapping's order, and any cycles."""
    ordered: dict[str, None] = {}
    cycles = []
    for root in graph:
        path: dict[str, Iterator[str]] = {} if root in ordered else {root: iter(graph[root])}
        while path:
            current = next(reversed(path))
            dependency = next(path[current], None)
            if dependency is None:
                ordered[current] = None
                del path[current]
            elif dependency in path:
                walked = list(path)
                cycles.append([*walked[walked.index(dependency) :], dependency])
            elif dependency in graph and dependency not in ordered:
                path[dependency] = iter(graph[dependency])
    return list(ordered), cycles


def dependency_order(graph: Mapping[str, Sequence[str]], findings: Findings, key: str, noun: str) -> list[str]:
    """Sorts by name with dependencies first, and reports unknown and circular ones.

    `findings` points at the mapping in the config, and each of its items lists its dependencies under `key`.
    """
    for name, dependencies in graph.items():
        for index, dependency in enumerate(dependencies):
            if dependency not in graph:
                findings.at(name, key, index).error(
                    f"there is no {noun} `{dependency}`", choose_from(dependency, graph.keys() - {name})
                )
    ordered, cycles = depth_first(dict(sorted(graph.items())))
    for cycle in cycles:
        findings.at(cycle[-2], key).error(
            f"circular dependencies detected: {' -> '.join(cycle)}", "Remove one of these dependencies."
        )
    return ordered
