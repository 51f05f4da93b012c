"""The guard as a kind of resource."""

from eventstack.model.kind import Kind

KIND = Kind("Guard")
