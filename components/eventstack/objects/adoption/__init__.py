"""The first step of a component that adopts: it makes the live objects ours."""
