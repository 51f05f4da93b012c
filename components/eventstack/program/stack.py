"""The StackComponent that users import: the engine, with the built-in catalogs."""

from collections.abc import Iterable

from eventstack.api import stack
from eventstack.program.catalogs import built_in_catalogs
from eventstack.stack.definition import Catalog


class StackComponent(stack.StackComponent):
    __doc__ = stack.StackComponent.__doc__

    def catalogs_with(self, given: Iterable[Catalog]) -> Iterable[Catalog]:
        return [*built_in_catalogs(), *given]
