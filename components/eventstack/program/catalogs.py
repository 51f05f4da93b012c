"""The catalogs that every stack can use."""

from eventstack.stack.definition import Catalog


def built_in_catalogs() -> list[Catalog]:
    return []
