"""The StackComponent that users import: the engine, with the built-in catalogs."""

from collections.abc import Iterable

from eventstack.program.catalogs import built_in_catalogs
from eventstack.stack import component
from eventstack.stack.definition import Catalog


class StackComponent(component.StackComponent):
    __doc__ = component.StackComponent.__doc__

    def catalogs_with(self, given: Iterable[Catalog]) -> Iterable[Catalog]:
        return [*built_in_catalogs(), *given]
