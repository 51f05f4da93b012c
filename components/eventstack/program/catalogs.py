"""The catalogs that every stack can use."""

from eventstack.formance.catalog import CATALOG
from eventstack.stack.definition import Catalog


def built_in_catalogs() -> list[Catalog]:
    return [CATALOG]
