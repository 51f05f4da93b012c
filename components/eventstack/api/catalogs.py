"""The catalogs that every stack can use. This imports no Pulumi, because the commands need them too."""

from eventstack.stack.definition import Catalog


def built_in_catalogs() -> list[Catalog]:
    # The import is late, so that an environment without stacks does not wait for it.
    from eventstack.formance.catalog import CATALOG

    return [CATALOG]
