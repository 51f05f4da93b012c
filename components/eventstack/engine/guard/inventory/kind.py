"""The inventory as a kind of resource."""

from eventstack.core.kind import Kind

KIND = Kind("Inventory")
