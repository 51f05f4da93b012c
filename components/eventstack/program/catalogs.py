"""The catalogs that every stack can use."""

from eventstack.stack.definition import Catalog


def built_in_catalogs() -> list[Catalog]:
    # Here, so that an environment without stacks does not wait for it.
    from eventstack.formance.catalog import CATALOG

    return [CATALOG]
